-- One shard's OMOP tables, in the shape that events.sql takes.

-- The date is the required column. A time that is far from it is a placeholder, such as 1900-01-01.
CREATE MACRO moment(time, date) AS
    CASE WHEN abs(time::DATE - date::DATE) > 1 THEN date ELSE coalesce(time, date) END;

CREATE MACRO trait(concept, source_value) AS coalesce(
    CASE concept
        WHEN 8507 THEN 'male' WHEN 8532 THEN 'female'
        WHEN 8527 THEN 'White' WHEN 8516 THEN 'Black or African American' WHEN 8515 THEN 'Asian'
        WHEN 8657 THEN 'American Indian or Alaska Native' WHEN 8557 THEN 'Native Hawaiian or Other Pacific Islander'
        WHEN 38003563 THEN 'Hispanic or Latino' WHEN 38003564 THEN 'Not Hispanic or Latino'
    END, source_value, nullif(concept, 0)::VARCHAR);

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

CREATE VIEW visits AS
SELECT subject_id, visit_id, coalesce(concept, 0)::VARCHAR AS name,
       moment(start_time, start_date) AS start,
       CASE WHEN type IS DISTINCT FROM 32220 THEN moment(end_time, end_date) END AS stop,  -- 32220: still a patient
       matches(name, 'inpatient') AS inpatient,
       name IN ('9203', '8870') AS emergency,
       coalesce(destination = 4216643 OR lower(destination_text) IN ('died', 'expired', 'deceased'), false) AS died
FROM visit_occurrence;

CREATE VIEW deaths AS
SELECT subject_id, moment(start_time, start_date) AS time, 'death' AS source FROM death
UNION ALL SELECT subject_id, stop, NULL FROM visits WHERE died AND stop::DATE >= start::DATE;

CREATE VIEW care AS
SELECT subject_id, moment(start_time, start_date) AS start, moment(end_time, end_date) AS stop,
       concept::VARCHAR AS name, care_site_id, source_value
FROM visit_detail;

CREATE VIEW records AS
SELECT source, subject_id, moment(start_time, start_date) AS time, false AS static, NULL::TIMESTAMP AS stop, visit_id,
       domain || '//' || coalesce(
           (CASE WHEN getvariable('codes') = 'source' THEN coalesce(nullif(source_concept, 0), nullif(concept, 0))
                 ELSE coalesce(nullif(concept, 0), nullif(source_concept, 0)) END)::VARCHAR,
           'SOURCE//' || source_value) AS code,
       value, low, high,
       coalesce(nullif(value_as_concept_id, 0)::VARCHAR, nullif(value_as_string, 'NA'),
                nullif(value_source_value, 'NA')) AS text,
       NOT coalesce(list_contains(getvariable('timely_types'), type), false) AND (
           domain IN ('CONDITION', 'PROCEDURE')
           -- The type concepts of claims, bills, discharge records and death certificates; then the retired ones.
           OR coalesce(type IN (32810, 32811, 32812, 32814, 32815, 32816, 32821, 32823, 32824, 32844, 32845, 32846, 32852,
                                32853, 32854, 32855, 32859, 32860, 32861, 32866, 32869, 32871, 32872, 32873, 32875, 32881,
                                32886, 32019, 38000175, 38000179)
                       OR type BETWEEN 38000183 AND 38000244 OR type BETWEEN 38000248 AND 38000274, false)) AS billing
FROM clinical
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
      UNION ALL SELECT 'visit_detail', subject_id, start FROM care
      UNION ALL SELECT 'observation_period', subject_id, start_date FROM observation_period);
