-- One shard's MEDS events, in the shape that events.sql takes.

CREATE TABLE roles AS
SELECT code, matches(code, 'billing') AS billing,
       CASE WHEN regexp_matches(code, '^MEDS_BIRTH(//|$)') THEN 'birth'
            WHEN regexp_matches(code, '^MEDS_DEATH(//|$)') THEN 'death'
            WHEN matches(code, 'inpatient') THEN 'inpatient'
            WHEN matches(code, 'discharge') THEN 'discharge'
            WHEN matches(code, 'emergency') THEN 'emergency'
            WHEN starts_with(code, 'Visit/') THEN 'visit'
            WHEN regexp_matches(code, '(?i)^(gender|sex)/') THEN 'sex'
            WHEN regexp_matches(code, '(?i)^race/') THEN 'race'
            WHEN regexp_matches(code, '(?i)^ethnicity/') THEN 'ethnicity' END AS role
FROM (SELECT DISTINCT code FROM data);

CREATE TABLE extra AS
SELECT subject_id, time, 'race' AS role, 'RACE//' || race AS code FROM data WHERE race IS NOT NULL
UNION SELECT subject_id, time, 'ethnicity', 'ETHNICITY//' || ethnicity FROM data WHERE ethnicity IS NOT NULL;

CREATE TABLE marks AS
SELECT subject_id, time, stop, visit_id, code, role FROM data JOIN (FROM roles WHERE role IS NOT NULL) USING (code)
UNION ALL BY NAME FROM extra;

CREATE MACRO trait(wanted, role, code, time) AS
    regexp_replace(first(code ORDER BY time NULLS FIRST, code) FILTER (role = wanted), '^[^/]*/+', '');

CREATE TABLE people AS
SELECT subject_id, min(time) FILTER (role = 'birth')::DATE AS birth, trait('sex', role, code, time) AS sex,
       trait('race', role, code, time) AS race,
       trait('ethnicity', role, code, time) AS ethnicity, NULL::VARCHAR AS source_id
FROM (SELECT DISTINCT subject_id FROM data) LEFT JOIN marks USING (subject_id)
GROUP BY subject_id;

CREATE VIEW deaths AS
SELECT subject_id, time, CASE WHEN role = 'death' THEN 'data' END AS source FROM marks
WHERE role = 'death' OR role = 'discharge' AND regexp_matches(code, '(?i)/(died|expired|deceased)$');

-- Within a person and visit id, as many discharges as admissions pair up in order. Otherwise, or if a pair would end
-- before it starts, one is missing, and an admission takes only a discharge that comes before the next admission.
CREATE TABLE ends AS
SELECT *, row_number() OVER (own ORDER BY time, code) AS number, count(*) OVER own AS total,
       lead(time) OVER (own ORDER BY time, code) AS next
FROM (SELECT DISTINCT subject_id, visit_id, role, time, code FROM marks
      WHERE time IS NOT NULL AND (role = 'discharge' OR role = 'inpatient' AND stop IS NULL))
WINDOW own AS (PARTITION BY subject_id, visit_id, role);

CREATE TABLE pairings AS
SELECT a.subject_id, a.visit_id, bool_and(a.total = d.total AND (settled(d.time) >= a.time OR a.total = 1)) AS in_order
FROM (FROM ends WHERE role = 'inpatient') a JOIN (FROM ends WHERE role = 'discharge') d
    ON a.subject_id = d.subject_id AND a.visit_id IS NOT DISTINCT FROM d.visit_id AND a.number = d.number
GROUP BY ALL;

CREATE TABLE visits AS
SELECT a.subject_id, a.visit_id, a.code AS name, a.time AS start, min(d.time) AS stop, true AS inpatient,
       false AS emergency
FROM (FROM ends WHERE role = 'inpatient') a
LEFT JOIN pairings p ON a.subject_id = p.subject_id AND a.visit_id IS NOT DISTINCT FROM p.visit_id
LEFT JOIN (FROM ends WHERE role = 'discharge') d
    ON a.subject_id = d.subject_id AND a.visit_id IS NOT DISTINCT FROM d.visit_id
    AND CASE WHEN in_order THEN a.number = d.number
             ELSE settled(d.time) > a.time AND d.time <= coalesce(a.next, d.time) END
GROUP BY a.subject_id, a.visit_id, a.code, a.time
UNION ALL
SELECT subject_id, visit_id, code, time, stop, role = 'inpatient', role = 'emergency'
FROM marks WHERE role IN ('emergency', 'visit') OR role = 'inpatient' AND stop IS NOT NULL;

CREATE TABLE care (subject_id BIGINT, start TIMESTAMP, stop TIMESTAMP, name VARCHAR, care_site_id BIGINT,
                   source_value VARCHAR);

CREATE VIEW records AS
SELECT 'data' AS source, subject_id, time, time IS NULL AS static, stop, visit_id, code, value, NULL::DOUBLE AS low,
       NULL::DOUBLE AS high, text,
       coalesce(billing OR regexp_matches(origin, '(?i)^(condition|procedure)(_occurrence)?$'), false) AS billing
FROM data LEFT JOIN roles USING (code) WHERE coalesce(role, '') NOT IN ('birth', 'death')
UNION ALL BY NAME
SELECT subject_id, time, time IS NULL AS static, code, false AS billing FROM extra;

CREATE VIEW ledger AS
SELECT 'data' AS source, CASE WHEN time IS NULL THEN 'no date' END AS reason FROM marks WHERE role = 'birth';
