-- From what a reader made of one shard to its persons, stays and events with their available times.
--   people   subject_id, birth, sex, race, ethnicity, source_id
--   visits   subject_id, visit_id, name, start, first_day, stop, inpatient, emergency, destination
--   records  source, subject_id, time, static, stop, since, visit_id, code, value, low, high, unit, text, billing
-- `since` is when the patient came to the unit that charted a record. A reader may also make the five tables below.
-- A record or death with no source is derived, and no row of a file.

-- A death that a discharge tells of has the day on which that visit began.
CREATE TABLE IF NOT EXISTS deaths (subject_id BIGINT, time TIMESTAMP, source TEXT, admitted DATE);
CREATE TABLE IF NOT EXISTS care (subject_id BIGINT, start TIMESTAMP, stop TIMESTAMP, name TEXT, care_site_id BIGINT,
                                 source_value TEXT);
-- Periods of observation. A start and a stop may come in rows of their own.
CREATE TABLE IF NOT EXISTS periods (subject_id BIGINT, start TIMESTAMP, stop TIMESTAMP);
-- Events that look like an `admission`, a `discharge` or the `span` of a stay, and are not taken for one.
CREATE TABLE IF NOT EXISTS signs (subject_id BIGINT, time TIMESTAMP, name TEXT, kind TEXT);
-- One row for each source row that is no record or death; no reason if it is kept.
CREATE TABLE IF NOT EXISTS ledger (source TEXT, reason TEXT);

CREATE TABLE visited AS
SELECT *, coalesce(stop::DATE > start::DATE, false) AS overnight, NOT matches(name, 'outpatient') AS may_be_stay,
       CASE WHEN settled(stop) < start THEN 'reversed'
            WHEN stop::DATE - start::DATE > getvariable('longest_stay') THEN 'too long' ELSE '' END AS fault
FROM (SELECT * REPLACE (
          -- Exports write "not yet" as a date that will never come.
          CASE WHEN year(stop) < 2900 AND (stop::DATE <> '2099-12-31' OR year(start) = 2099) THEN stop END AS stop)
      FROM visits SEMI JOIN people USING (subject_id) WHERE start IS NOT NULL);

-- A visit opens a stay unless an earlier one reaches its start. One whose dates are at fault joins no sound one.
CREATE TABLE members AS
SELECT *, max(CASE WHEN reach IS NULL OR reach < start THEN start END) OVER (own ORDER BY start) AS admission
FROM (SELECT *, max(greatest(start, stop)) OVER (own ORDER BY start RANGE UNBOUNDED PRECEDING EXCLUDE GROUP) AS reach
      FROM visited WHERE inpatient WINDOW own AS (PARTITION BY subject_id, fault))
WINDOW own AS (PARTITION BY subject_id, fault);

CREATE TABLE stays AS
SELECT subject_id, admission, fault, count(*) AS visits, min(first_day) AS first_day,
       CASE WHEN bool_and(stop IS NOT NULL) THEN max(greatest(stop, start)) END AS discharge,
       last(destination ORDER BY stop, destination) AS destination,
       coalesce(settled(discharge), 'infinity') AS release,
       discharge IS NULL OR fault = 'too long' AS open
FROM members GROUP BY subject_id, admission, fault;

CREATE TABLE deaths_judged AS
SELECT d.*, CASE WHEN p.subject_id IS NULL THEN 'no such person' WHEN time IS NULL THEN 'no date'
                 WHEN time::DATE < birth THEN 'before birth'
                 WHEN time = TIMESTAMP '1970-01-01' THEN 'dated 1970-01-01, a placeholder' END AS reason
FROM deaths d LEFT JOIN people p ON d.subject_id = p.subject_id;

-- A registry may know only the month of a death, so a date before the visit that ended in it gives way.
CREATE TABLE died AS
SELECT subject_id, min(time) FILTER (last_visit IS NULL OR time::DATE >= last_visit) AS death,
       count(DISTINCT time::DATE) AS dates, bool_or(admitted IS NULL) AS recorded
FROM (SELECT *, min(admitted) OVER (PARTITION BY subject_id) AS last_visit FROM deaths_judged WHERE reason IS NULL)
GROUP BY subject_id;

-- The days whose billing each stay holds back: its own, and those of an emergency or overnight visit that led to it.
-- A start in 1970 or before, over a year from its end, is a placeholder and tells no day.
CREATE TABLE holds AS
SELECT subject_id, visit_id, CASE WHEN fault <> 'too long' OR year(admission) > 1970 THEN stays.first_day END AS first,
       release, open, true AS own
FROM members JOIN stays USING (subject_id, admission, fault)
UNION ALL
SELECT v.subject_id, v.visit_id, v.first_day, s.release, s.open, false
FROM visited v JOIN stays s ON v.subject_id = s.subject_id AND s.admission >= v.first_day
    AND s.admission <= settled(if(v.fault = '', greatest(v.start, v.stop), v.start)) + INTERVAL 1 DAY
WHERE NOT v.inpatient AND (v.emergency OR v.overnight AND v.fault = '' AND v.stop::DATE = s.admission::DATE);

-- An overnight visit that is not counted as a stay still holds the codes that are linked to it.
CREATE TABLE links AS
SELECT subject_id, visit_id, max(release) AS linked, max(ended) AS ended
FROM (SELECT subject_id, visit_id, release FROM holds UNION ALL BY NAME
      SELECT subject_id, visit_id, CASE WHEN overnight AND may_be_stay THEN settled(stop) END AS ended FROM visited)
WHERE visit_id IS NOT NULL GROUP BY ALL;

-- A stay with no discharge, or none to be believed, holds back what follows it only until the next stay.
CREATE TABLE spans AS
SELECT subject_id, first, max(release) FILTER (open) AS open_release, bool_or(open AND own) AS own_open,
       max(max(release) FILTER (NOT open)) OVER so_far AS release,
       max(max(release) FILTER (NOT open AND own)) OVER so_far AS own_release
FROM holds WHERE first IS NOT NULL GROUP BY subject_id, first WINDOW so_far AS (PARTITION BY subject_id ORDER BY first);

CREATE TABLE billed_days AS
SELECT DISTINCT subject_id, time::DATE AS day FROM records WHERE billing AND time IS NOT NULL;

CREATE TABLE held_days AS
SELECT d.subject_id, d.day, s.open_release, CASE WHEN d.day <= s.release::DATE THEN s.release END AS dated,
       CASE WHEN NOT own_open THEN own_release END AS inside
FROM billed_days d ASOF JOIN spans s ON d.subject_id = s.subject_id AND d.day >= s.first;

CREATE MACRO single(x) AS CASE WHEN NOT isnan(x) THEN (sign(x) * least(abs(x), 3e38))::FLOAT END;

CREATE VIEW judgement AS
SELECT source, subject_id, time, stop, code,
       single(value) AS value, single(low) AS low, single(high) AS high,
       CASE WHEN single(value) IS NULL THEN text END AS text,
       CASE WHEN value IS NOT NULL THEN unit END AS unit,
       CASE WHEN static THEN TIMESTAMP '0001-01-01' ELSE greatest(settled(time), held, charted) END AS available,
       CASE WHEN held > settled(time) THEN 'billing' WHEN charted > settled(time) THEN 'back-dated'
            WHEN settled(time) > time THEN 'undated' END AS moved,
       CASE WHEN NOT known THEN 'no such person'
            WHEN code IS NULL THEN 'no code'
            WHEN time IS NULL AND NOT static THEN 'no date'
            WHEN time::DATE < birth THEN 'before birth'
            WHEN billing AND static AND getvariable('safe') THEN 'a billing code with no date'
            WHEN isinf(held) THEN 'a billing code of a stay with no discharge yet' END AS reason
FROM (
    SELECT r.*, p.birth, p.subject_id IS NOT NULL AS known,
           CASE WHEN getvariable('safe') THEN since END AS charted,
           CASE WHEN billing AND getvariable('safe') THEN greatest(ended, CASE
                WHEN linked >= time THEN linked
                -- Codes of a stay are not held by an emergency visit that follows it: their absence would foretell it.
                WHEN inside >= time THEN inside
                WHEN open_release >= time AND (l.visit_id IS NULL OR linked IS NOT NULL) THEN open_release
                ELSE dated END) END AS held
    FROM records r
    LEFT JOIN people p ON r.subject_id = p.subject_id
    LEFT JOIN links l ON r.subject_id = l.subject_id AND r.visit_id = l.visit_id
    LEFT JOIN held_days h ON r.subject_id = h.subject_id AND r.time::DATE = h.day);
