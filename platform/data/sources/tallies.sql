-- What became of one shard's rows, and how long its patients were followed. `judged` is the result of availability.sql's `judgement`.

CREATE VIEW accounting AS
SELECT source AS table, if(reason IS NULL, 'kept', 'dropped') AS outcome, coalesce(reason, '') AS reason, count(*) AS rows
FROM (SELECT source, reason FROM judged UNION ALL SELECT source, reason FROM deaths_judged UNION ALL FROM ledger)
WHERE source IS NOT NULL GROUP BY ALL
UNION ALL SELECT 'persons', 'noted', 'several dates of death: the earliest counts', count(*) FROM died WHERE dates > 1
UNION ALL SELECT 'persons', 'noted', 'death known only from a discharge', count(*) FROM died WHERE NOT recorded
UNION ALL SELECT 'persons', 'noted', 'no date of birth', count(*) FROM people WHERE birth IS NULL;

CREATE VIEW moves AS
SELECT moved AS rule, count(*) AS events FROM judged WHERE reason IS NULL AND moved IS NOT NULL GROUP BY ALL;

CREATE VIEW visit_counts AS
SELECT name, inpatient, may_be_stay, year(start) AS year, count(*) AS visits, count(*) FILTER (overnight) AS overnight,
       count(*) FILTER (stop IS NULL) AS open, count(*) FILTER (newcomer) AS patients  -- each in their first year
FROM (SELECT *, row_number() OVER (PARTITION BY subject_id, name ORDER BY start) = 1 AS newcomer FROM visited)
GROUP BY ALL;

-- The signs that no stay explains, in patients whose billing codes would have to wait for one.
CREATE VIEW unexplained AS
SELECT name, kind, count(*) AS events FROM signs SEMI JOIN billed_days USING (subject_id)
WHERE time IS NOT NULL AND NOT EXISTS (
    FROM stays WHERE stays.subject_id = signs.subject_id
    AND time::DATE BETWEEN first_day AND coalesce(discharge, admission)::DATE)
GROUP BY ALL;

CREATE VIEW recorded AS
SELECT subject_id, time, stop FROM judged UNION ALL SELECT subject_id, start, stop FROM visited
UNION ALL SELECT subject_id, start, stop FROM care UNION ALL SELECT subject_id, time, NULL FROM deaths_judged;

-- The days on which observation stops. Many conversions end a period on its last record, which says nothing of that.
CREATE VIEW lapses AS
SELECT subject_id, day FROM (SELECT DISTINCT subject_id, stop::DATE AS day FROM periods) ending
ANTI JOIN (SELECT subject_id, time::DATE AS day FROM recorded) USING (subject_id, day)
ANTI JOIN (SELECT subject_id, stop::DATE AS day FROM recorded WHERE stop IS NOT NULL) USING (subject_id, day)
WHERE day IS NOT NULL AND NOT EXISTS (
    FROM periods next WHERE next.subject_id = ending.subject_id AND next.start::DATE <= day + 1
    AND coalesce(next.stop, next.start)::DATE > day);

CREATE VIEW persons AS
SELECT people.*, death, last_seen, observed_to FROM people LEFT JOIN died USING (subject_id)
LEFT JOIN (SELECT subject_id, max(time)::DATE AS last_seen FROM recorded GROUP BY ALL) USING (subject_id)
LEFT JOIN (SELECT subject_id, max(stop)::DATE AS observed_to FROM periods GROUP BY ALL) USING (subject_id)
ORDER BY subject_id;
