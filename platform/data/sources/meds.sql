-- One shard's MEDS events, in the shape that availability.sql takes.

-- A conversion from OMOP names each row's table, and may write a visit as two events: NAME//start and NAME//end.
CREATE TABLE roles AS
SELECT code, origin, if(code = 'ED_OUT', 'ED_REGISTRATION', regexp_replace(code, '//(start|end)$', '')) AS stem,
       stem <> code AND NOT ends_with(code, '//start') AS closing,
       CASE WHEN regexp_matches(code, '^MEDS_BIRTH(//|$)') THEN 'birth'
            WHEN regexp_matches(code, '^MEDS_DEATH(//|$)') THEN 'death'
            WHEN origin ILIKE 'observation_period' THEN 'period'
            WHEN matches(code, 'discharge') OR closing AND matches(stem, 'inpatient') THEN 'discharge'
            WHEN matches(code, 'inpatient') THEN 'inpatient'
            WHEN matches(code, 'emergency') OR matches(stem, 'emergency') THEN 'emergency'
            WHEN regexp_matches(code, '^(Visit|CMS Place of Service)/')
                OR regexp_matches(origin, '(?i)^visit(_occurrence)?$') THEN 'visit'
            WHEN regexp_matches(code, '(?i)^(gender|sex)/') THEN 'sex'
            WHEN regexp_matches(code, '(?i)^race/') THEN 'race'
            WHEN regexp_matches(code, '(?i)^ethnicity/') THEN 'ethnicity' END AS role,
       role IS NOT NULL OR listed_in(code, 'timely') AS timely,
       CASE WHEN listed_in(code, 'billing') THEN true
            WHEN timely THEN false
            ELSE coalesce(regexp_matches(origin, '(?i)condition|procedure|diagnos|drg|icd|cpt|hcpcs'), false)
                 OR code IN (SELECT name FROM meanings WHERE meanings.role = 'billing') END AS billed,
       -- SNOMED names diagnoses and procedures, but also what these tables hold.
       NOT timely AND matches(code, 'spelt_billing')
           AND NOT (code ILIKE '%snomed%' AND coalesce(regexp_matches(origin, '(?i)^(measure|device|drug|specimen)'), false))
           AS spelt,
       matches(code, 'results') AND NOT matches(code, 'named_code') AS result,
       NOT timely AND matches(code, 'back_dated') AS back_dated,
       matches(code, 'icu') AS icu,
       -- An era's number counts what is still to come.
       coalesce(origin ILIKE '%\_era' ESCAPE '\', false) AS era
FROM (SELECT DISTINCT code, origin FROM data);

CREATE VIEW known AS
SELECT data.*, roles.* EXCLUDE (code, origin),
       CASE WHEN billed OR spelt AND NOT (result AND value IS NOT NULL) THEN true
            ELSE value IS NULL AND text IS NOT NULL AND NOT timely AND matches(text, 'named_code') END AS billing
FROM data LEFT JOIN roles ON data.code = roles.code AND data.origin IS NOT DISTINCT FROM roles.origin;

CREATE TABLE extra AS
SELECT subject_id, time, 'race' AS role, 'RACE//' || race AS code FROM data WHERE race IS NOT NULL
UNION SELECT subject_id, time, 'ethnicity', 'ETHNICITY//' || ethnicity FROM data WHERE ethnicity IS NOT NULL;

CREATE TABLE marks AS
SELECT subject_id, time, stop, visit_id, icu_id, code, stem, closing, role, icu, coalesce(destination, text) AS words
FROM known WHERE role IS NOT NULL OR icu
UNION ALL BY NAME FROM extra;

CREATE MACRO trait(wanted, role, code, time) AS
    regexp_replace(first(code ORDER BY time NULLS FIRST, code) FILTER (role = wanted), '^[^/]*/+', '');

CREATE TABLE people AS
SELECT subject_id, min(time) FILTER (role = 'birth')::DATE AS birth, trait('sex', role, code, time) AS sex,
       trait('race', role, code, time) AS race,
       trait('ethnicity', role, code, time) AS ethnicity, NULL::VARCHAR AS source_id
FROM (SELECT DISTINCT subject_id FROM data) LEFT JOIN marks USING (subject_id)
GROUP BY subject_id;

-- Within a person, visit id and kind of visit, as many ends as starts pair up in order. Otherwise, or if a pair would
-- end before it starts, one is missing, and a start takes only an end that comes before the next start.
CREATE TABLE ends AS
SELECT *, row_number() OVER (own ORDER BY time, code) AS number, count(*) OVER own AS total,
       lead(time) OVER (own ORDER BY time, code) AS next
FROM (SELECT DISTINCT subject_id, visit_id, role, time, code, stem, role = 'discharge' OR closing AS closes,
                      if(role IN ('inpatient', 'discharge'), '', stem) AS kind
      FROM marks
      WHERE time IS NOT NULL AND (role = 'discharge' OR role IN ('inpatient', 'emergency', 'visit') AND stop IS NULL))
WINDOW own AS (PARTITION BY subject_id, visit_id, kind, closes);

CREATE TABLE pairings AS
SELECT a.subject_id, a.visit_id, a.kind,
       bool_and(a.total = d.total AND (settled(d.time) >= a.time OR a.total = 1)) AS in_order
FROM (FROM ends WHERE NOT closes) a JOIN (FROM ends WHERE closes) d
    ON a.subject_id = d.subject_id AND a.visit_id IS NOT DISTINCT FROM d.visit_id AND a.kind = d.kind
    AND a.number = d.number
GROUP BY ALL;

CREATE TABLE visits AS
SELECT *, start::DATE AS first_day FROM (
    SELECT a.subject_id, a.visit_id, a.stem AS name, a.time AS start, min(d.time) AS stop,
           a.role = 'inpatient' AS inpatient, a.role = 'emergency' AS emergency,
           first(d.code ORDER BY d.time, d.code) FILTER (d.code NOT ILIKE '%hospice%' AND d.code = d.stem) AS destination
    FROM (FROM ends WHERE NOT closes) a
    LEFT JOIN pairings p ON a.subject_id = p.subject_id AND a.visit_id IS NOT DISTINCT FROM p.visit_id AND a.kind = p.kind
    LEFT JOIN (FROM ends WHERE closes) d
        ON a.subject_id = d.subject_id AND a.visit_id IS NOT DISTINCT FROM d.visit_id AND a.kind = d.kind
        AND CASE WHEN in_order THEN a.number = d.number
                 ELSE settled(d.time) > a.time AND d.time <= coalesce(a.next, d.time) END
    GROUP BY a.subject_id, a.visit_id, a.code, a.stem, a.role, a.time
    UNION ALL
    SELECT subject_id, visit_id, stem, time, stop, role = 'inpatient', role = 'emergency', NULL
    FROM marks WHERE role IN ('inpatient', 'emergency', 'visit') AND stop IS NOT NULL);

CREATE VIEW deaths AS
SELECT subject_id, time, 'data' AS source, NULL::DATE AS admitted FROM marks WHERE role = 'death'
UNION ALL
SELECT m.subject_id, time, NULL, v.start::DATE
FROM (FROM marks WHERE role = 'discharge' AND
      (matches(code, 'died') OR matches(words, 'died') OR says_died(code) OR says_died(words))) m
ASOF LEFT JOIN (FROM visits WHERE inpatient) v ON m.subject_id = v.subject_id AND settled(m.time) >= v.start;

CREATE VIEW periods AS
SELECT subject_id, CASE WHEN NOT closing THEN time END AS start, if(closing, time, stop) AS stop
FROM marks WHERE role = 'period';

CREATE VIEW records AS
SELECT 'data' AS source, subject_id, time, time IS NULL AS static, stop, since, visit_id, code,
       CASE WHEN NOT era THEN value END AS value, NULL::DOUBLE AS low, NULL::DOUBLE AS high, text, nullif(unit, '0') AS unit,
       coalesce(billing OR back_dated AND since IS NULL, false) AS billing
FROM known
-- An id that the hospital's admission or discharge carries too is not that of an ICU stay.
LEFT JOIN (SELECT subject_id, icu_id, min(time) FILTER (icu) AS since FROM marks GROUP BY ALL
           HAVING NOT coalesce(bool_or(role IN ('inpatient', 'discharge')), false)) USING (subject_id, icu_id)
WHERE coalesce(role, '') NOT IN ('birth', 'death', 'period')
UNION ALL BY NAME
SELECT subject_id, time, time IS NULL AS static, code, false AS billing FROM extra;

-- What may be a stay under another name. Words count in the first two parts of a code.
CREATE MACRO saying(code, words) AS nullif(regexp_extract(code, '(?i)^(?:[^/]*/+)??[^/]*(?:' || words || ')[^/]*'), '');
CREATE TABLE worded AS
FROM (SELECT DISTINCT code, regexp_matches(code, '(?i)discharg|entlass|[/_ ](end|stop|out|A03)$') AS leaves,
             saying(code, '(?:\b|_)(?:admit|admiss|inpatient|hospitali[sz])|aufnahme') AS plain,
             saying(code, 'discharg|entlass|encounter|visit|stay|hosp|episode|(?:\b|_)(?:adm|adt|ip)(?:\b|_)') AS vague
      FROM roles WHERE NOT (billed OR spelt) AND coalesce(role, 'visit') = 'visit' AND NOT matches(stem, 'outpatient')
          AND NOT regexp_matches(code, '(?i)pre.?admi|outpatient|office'))
WHERE coalesce(plain, vague) IS NOT NULL;

-- A plain word, or a vague one that an end follows two nights later or more, is a sign of an `admission`. An event that
-- lasts overnight from the moment of a billing code, and a visit id of no visit that spans two nights, are weaker ones.
CREATE VIEW signs AS
SELECT subject_id, time, coalesce(plain, vague) AS name,
       CASE WHEN leaves THEN 'discharge'
            WHEN plain IS NOT NULL OR lead(leaves) OVER own
                AND (lead(time) OVER own)::DATE - time::DATE BETWEEN 2 AND getvariable('longest_stay') THEN 'admission' END AS kind
FROM data JOIN worded USING (code)
ANTI JOIN (SELECT subject_id, unnest([start, stop]) AS time FROM visits WHERE stop IS NOT NULL) USING (subject_id, time)
WINDOW own AS (PARTITION BY subject_id ORDER BY time, leaves, code) QUALIFY kind IS NOT NULL
UNION ALL
SELECT subject_id, time, split_part(code, '/', 1), 'span'
FROM (FROM known WHERE stop::DATE > time::DATE AND role IS NULL AND NOT billing AND origin IS NULL)
SEMI JOIN (FROM known WHERE billing) USING (subject_id, time)
UNION ALL
SELECT subject_id, min(time), 'events that share a visit id', 'span'
FROM (FROM known WHERE visit_id IS NOT NULL) ANTI JOIN visits USING (subject_id, visit_id)
GROUP BY subject_id, visit_id HAVING bool_or(billing) AND max(time)::DATE - min(time)::DATE >= 2;

CREATE VIEW ledger AS
SELECT 'data' AS source, CASE WHEN time IS NULL THEN 'no date' END AS reason FROM marks WHERE role IN ('birth', 'period');
