-- One shard's OMOP tables, in the shape that availability.sql takes.

-- The date is the required column, and nothing happens before it. A time on the next day is on another clock, such as
-- UTC; one further off is a placeholder, such as 1900-01-01.
CREATE MACRO moment(time, date) AS
    CASE WHEN time::DATE - date::DATE NOT IN (0, 1) THEN date ELSE coalesce(time, date) END;
-- For a death, whose day decides a label.
CREATE MACRO on_its_date(time, date) AS CASE WHEN time::DATE <> date::DATE THEN date ELSE coalesce(time, date) END;

CREATE MACRO trait(concept, source_value) AS coalesce(
    CASE concept
        WHEN 8507 THEN 'male' WHEN 8532 THEN 'female'
        WHEN 8527 THEN 'White' WHEN 8516 THEN 'Black or African American' WHEN 8515 THEN 'Asian'
        WHEN 8657 THEN 'American Indian or Alaska Native' WHEN 8557 THEN 'Native Hawaiian or Other Pacific Islander'
        WHEN 38003563 THEN 'Hispanic or Latino' WHEN 38003564 THEN 'Not Hispanic or Latino'
    END, source_value, nullif(concept, 0)::VARCHAR);

CREATE TABLE concepts AS SELECT role, name::BIGINT AS id FROM meanings;
CREATE MACRO means(concept, wanted) AS coalesce(concept IN (SELECT id FROM concepts WHERE role = wanted), false);

CREATE MACRO fatal(concept, text) AS
    coalesce(means(concept, 'died') OR matches(concept::VARCHAR, 'died') OR matches(text, 'died') OR says_died(text), false);

CREATE TABLE listed AS
SELECT subject_id,
       coalesce(CASE WHEN coalesce(abs(year(birth_datetime) - nullif(year_of_birth, 0)), 0) <= 1 THEN birth_datetime::DATE END,
                try(make_date(nullif(year_of_birth, 0), month_of_birth, day_of_birth)),
                try(make_date(nullif(year_of_birth, 0), month_of_birth, 1)),
                try(make_date(nullif(year_of_birth, 0), 1, 1))) AS birth,
       trait(gender_concept_id, gender_source_value) AS sex,
       trait(race_concept_id, race_source_value) AS race,
       trait(ethnicity_concept_id, ethnicity_source_value) AS ethnicity,
       person_source_value AS source_id,
       row_number() OVER (PARTITION BY subject_id ORDER BY birth, sex, race, ethnicity, source_id) > 1 AS repeated
FROM person;

CREATE TABLE people AS SELECT * EXCLUDE (repeated) FROM listed WHERE NOT repeated;

CREATE TABLE visits AS
SELECT subject_id, visit_id, coalesce(concept, 0)::VARCHAR AS name,
       moment(start_time, start_date) AS start, least(start, start_date)::DATE AS first_day,
       CASE WHEN type IS DISTINCT FROM 32220 AND destination_concept IS DISTINCT FROM 32220  -- still a patient
            THEN moment(end_time, end_date) END AS stop,
       matches(name, 'inpatient') OR means(concept, 'inpatient') AS inpatient,
       means(concept, 'emergency') AS emergency,
       fatal(destination_concept, destination_text) AS died,
       CASE WHEN NOT (means(destination_concept, 'hospice') OR coalesce(destination_text ILIKE '%hospice%', false))
            THEN coalesce(nullif(destination_concept, 0)::VARCHAR, destination_text) END AS destination
FROM visit_occurrence;

CREATE TABLE details AS
SELECT subject_id, detail_id, moment(start_time, start_date) AS start, moment(end_time, end_date) AS stop,
       concept::VARCHAR AS name, care_site_id, source_value, fatal(destination_concept, destination_text) AS died
FROM visit_detail;

CREATE TABLE known_deaths AS
SELECT subject_id, on_its_date(start_time, start_date) AS time, 'death' AS source, NULL::DATE AS admitted FROM death
UNION ALL SELECT subject_id, on_its_date(death_time, death_date), NULL, NULL FROM person
          WHERE coalesce(death_time, death_date) IS NOT NULL
UNION ALL SELECT subject_id, stop, NULL, start::DATE FROM visits WHERE died AND stop::DATE >= start::DATE;

-- Exports often copy a stay's destination to each of its units, so only the last counts, and only where nothing else tells.
CREATE VIEW deaths AS
FROM known_deaths
UNION ALL SELECT subject_id, max(stop), NULL, max(start)::DATE
          FROM details ANTI JOIN (FROM known_deaths WHERE time IS NOT NULL) USING (subject_id)
          WHERE died AND stop::DATE >= start::DATE GROUP BY subject_id;

-- Some exports give intensive care a visit of its own.
CREATE VIEW care AS
SELECT * EXCLUDE (detail_id, died) FROM details
UNION ALL BY NAME SELECT subject_id, start, stop, name FROM visits WHERE inpatient AND name NOT IN ('9201', '262', '8717');

CREATE VIEW periods AS SELECT subject_id, start_date AS start, end_date AS stop FROM observation_period;

-- Source values that look like billing codes. Each distinct one is matched once.
CREATE TABLE shapes AS
FROM (SELECT domain, source_value, matches(spelt, 'billed_always') AS always,
             matches(spelt, 'billed_without_number') AS without_number,
             matches(spelt, 'billed_without_result') AS without_result, matches(source_value, 'back_dated') AS back_dated
      FROM (SELECT DISTINCT domain, source_value FROM clinical WHERE domain NOT IN ('CONDITION', 'PROCEDURE')),
           (SELECT domain || ':' || source_value AS spelt))
WHERE always OR without_number OR without_result OR back_dated;

CREATE VIEW coded AS
SELECT *, domain || '//' || coalesce(
           (CASE WHEN getvariable('codes') = 'source' THEN coalesce(nullif(source_concept, 0), nullif(concept, 0))
                 ELSE coalesce(nullif(concept, 0), nullif(source_concept, 0)) END)::VARCHAR,
           'SOURCE//' || source_value) AS code,
       coalesce(nullif(value_as_concept_id, 0)::VARCHAR, nullif(value_as_string, 'NA'),
                nullif(value_source_value, 'NA')) AS text
FROM clinical LEFT JOIN shapes USING (domain, source_value)
LEFT JOIN (SELECT subject_id, detail_id, min(start) AS since FROM details WHERE detail_id <> 0 GROUP BY ALL)
USING (subject_id, detail_id);

CREATE VIEW records AS
SELECT source, subject_id, moment(start_time, start_date) AS time, false AS static, stop, since, visit_id, code,
       value, low, high, text,
       coalesce(nullif(unit_concept_id, 0)::VARCHAR, unit_source_value) AS unit,
       CASE WHEN listed_in(code, 'billing') OR listed_in(source_value, 'billing') THEN true
            WHEN listed_in(code, 'timely') OR listed_in(source_value, 'timely') THEN false
            WHEN domain IN ('CONDITION', 'PROCEDURE')
                THEN NOT coalesce(list_contains(getvariable('timely_types'), type), false)
            WHEN means(concept, 'billing') OR means(source_concept, 'billing') OR means(value_as_concept_id, 'billing')
                OR always OR back_dated AND since IS NULL THEN true
            WHEN value IS NULL AND (without_number OR without_result AND text IS NULL OR matches(text, 'named_code')) THEN true
            WHEN list_contains(getvariable('timely_types'), type) THEN false
            -- The type concepts of claims, bills, discharge records and death certificates; then the retired ones.
            ELSE coalesce(type IN (32810, 32811, 32812, 32814, 32815, 32816, 32821, 32823, 32824, 32844, 32845, 32846, 32852,
                                   32853, 32854, 32855, 32859, 32860, 32861, 32866, 32869, 32871, 32872, 32873, 32875, 32881,
                                   32886, 32019, 38000175, 38000179)
                          OR type BETWEEN 38000183 AND 38000244 OR type BETWEEN 38000248 AND 38000274, false)
       END AS billing
FROM coded
UNION ALL BY NAME
SELECT subject_id, true AS static, false AS billing,
       unnest(list_filter(['GENDER//' || sex, 'RACE//' || race, 'ETHNICITY//' || ethnicity],
                          lambda code: code IS NOT NULL)) AS code
FROM people;

CREATE VIEW ledger AS
SELECT 'person' AS source, CASE WHEN repeated THEN 'a second row for one person' END AS reason FROM listed
UNION ALL
SELECT source, CASE WHEN subject_id NOT IN (SELECT subject_id FROM people) THEN 'no such person'
                    WHEN start IS NULL THEN 'no date' END
FROM (SELECT 'visit_occurrence' AS source, subject_id, start FROM visits
      UNION ALL SELECT 'visit_detail', subject_id, start FROM details
      UNION ALL SELECT 'observation_period', subject_id, start FROM periods);
