-- From what a reader made of one shard to its persons, stays and events with their available times.
--   people   subject_id, birth, sex, race, ethnicity, source_id
--   deaths   subject_id, time, source
--   visits   subject_id, visit_id, name, start, stop, inpatient, emergency
--   care     subject_id, start, stop, name, care_site_id, source_value
--   records  source, subject_id, time, static, stop, visit_id, code, value, low, high, text, billing
--   ledger   source, reason: one row for each source row that is no record or death; no reason if it is kept
-- A record or death with no source is derived, and no row of a file.

CREATE TABLE visited AS
SELECT * REPLACE (
    -- Exports write "not yet" as a date that will never come.
    CASE WHEN year(stop) < 2900 AND (stop::DATE <> '2099-12-31' OR year(start) = 2099) THEN stop END AS stop)
FROM visits SEMI JOIN people USING (subject_id) WHERE start IS NOT NULL;

-- A visit opens a stay unless an earlier one reaches its start. One that ends before it starts stays on its own.
CREATE TABLE members AS
SELECT *, max(CASE WHEN reach IS NULL OR reach < start THEN start END) OVER (own ORDER BY start) AS admission
FROM (SELECT *, max(greatest(start, stop)) OVER (own ORDER BY start RANGE UNBOUNDED PRECEDING EXCLUDE GROUP) AS reach
      FROM (SELECT *, coalesce(settled(stop) < start, false) AS reversed FROM visited WHERE inpatient)
      WINDOW own AS (PARTITION BY subject_id, reversed))
WINDOW own AS (PARTITION BY subject_id, reversed);

CREATE TABLE stays AS
SELECT subject_id, admission, reversed, count(*) AS visits,
       CASE WHEN bool_and(stop IS NOT NULL) THEN max(greatest(stop, start)) END AS discharge,
       coalesce(settled(discharge), 'infinity') AS release
FROM members GROUP BY subject_id, admission, reversed;

CREATE TABLE deaths_judged AS
SELECT d.*, CASE WHEN p.subject_id IS NULL THEN 'no such person' WHEN time IS NULL THEN 'no date'
                 WHEN time::DATE < birth THEN 'before birth' END AS reason
FROM deaths d LEFT JOIN people p ON d.subject_id = p.subject_id;

CREATE TABLE died AS
SELECT subject_id, min(time) AS death, count(DISTINCT time::DATE) AS dates, bool_or(source IS NOT NULL) AS recorded
FROM deaths_judged WHERE reason IS NULL GROUP BY subject_id;

CREATE TABLE persons AS SELECT people.*, death FROM people LEFT JOIN died USING (subject_id) ORDER BY subject_id;

-- The days whose billing each stay holds back: its own, and those of an emergency visit that led to it.
CREATE TABLE holds AS
SELECT subject_id, visit_id, admission::DATE AS first, release, true AS own
FROM members JOIN stays USING (subject_id, admission, reversed)
UNION ALL
SELECT v.subject_id, v.visit_id, v.start::DATE, s.release, false
FROM visited v JOIN stays s ON v.subject_id = s.subject_id AND s.admission >= v.start::DATE
    AND s.admission <= settled(greatest(v.start, v.stop)) + INTERVAL 1 DAY
WHERE v.emergency AND NOT v.inpatient;

CREATE TABLE links AS
SELECT subject_id, visit_id, max(release) AS linked
FROM (SELECT subject_id, visit_id, release FROM holds UNION ALL SELECT subject_id, visit_id, NULL FROM visited)
WHERE visit_id IS NOT NULL GROUP BY ALL;

-- A stay with no discharge holds back what follows it only until the next stay.
CREATE TABLE spans AS
SELECT subject_id, first, bool_or(isinf(release)) AS open,
       max(max(release) FILTER (isfinite(release))) OVER so_far AS release,
       max(max(release) FILTER (isfinite(release) AND own)) OVER so_far AS own_release,
       bool_or(isinf(release) AND own) AS own_open
FROM holds GROUP BY subject_id, first WINDOW so_far AS (PARTITION BY subject_id ORDER BY first);

CREATE TABLE held_days AS
SELECT d.subject_id, d.day, s.open, CASE WHEN d.day <= s.release::DATE THEN s.release END AS dated,
       CASE WHEN NOT own_open THEN own_release END AS inside
FROM (SELECT DISTINCT subject_id, time::DATE AS day FROM records WHERE billing AND time IS NOT NULL) d
ASOF JOIN spans s ON d.subject_id = s.subject_id AND d.day >= s.first;

CREATE MACRO single(x) AS CASE WHEN NOT isnan(x) THEN (sign(x) * least(abs(x), 3e38))::FLOAT END;

CREATE VIEW judgement AS
SELECT source, subject_id, time, stop, code,
       single(value) AS value, single(low) AS low, single(high) AS high,
       CASE WHEN single(value) IS NULL THEN text END AS text,
       CASE WHEN static THEN TIMESTAMP '0001-01-01' ELSE greatest(settled(time), held) END AS available,
       CASE WHEN held > settled(time) THEN 'billing' WHEN settled(time) > time THEN 'undated' END AS moved,
       CASE WHEN NOT known THEN 'no such person'
            WHEN code IS NULL THEN 'no code'
            WHEN time IS NULL AND NOT static THEN 'no date'
            WHEN time::DATE < birth THEN 'before birth'
            WHEN billing AND static AND getvariable('safe') THEN 'a billing code with no date'
            WHEN isinf(held) THEN 'a billing code of a stay with no discharge yet' END AS reason
FROM (
    SELECT r.*, p.birth, p.subject_id IS NOT NULL AS known,
           CASE WHEN NOT (billing AND getvariable('safe')) THEN NULL
                WHEN linked >= time THEN linked
                -- Codes of a stay are not held by an emergency visit that follows it: their absence would foretell it.
                WHEN inside >= time THEN inside
                WHEN open AND (l.visit_id IS NULL OR linked IS NOT NULL) THEN 'infinity'
                ELSE dated END AS held
    FROM records r
    LEFT JOIN people p ON r.subject_id = p.subject_id
    LEFT JOIN links l ON r.subject_id = l.subject_id AND r.visit_id = l.visit_id
    LEFT JOIN held_days h ON r.subject_id = h.subject_id AND r.time::DATE = h.day);
