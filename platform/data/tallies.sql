-- What became of one shard's rows. `judged` is the result of events.sql's `judgement`.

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
SELECT name, inpatient, year(start) AS year, count(*) AS visits, count(*) FILTER (stop::DATE > start::DATE) AS overnight
FROM visited GROUP BY ALL;
