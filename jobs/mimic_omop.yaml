# MIMIC-IV in OMOP. docs/mimic.md goes from the download to the report.
data:
  path: ../data/mimic_omop
  year_offsets: ../data/mimiciv/hosp/patients.csv.gz
  # vocabulary: ../data/athena  # without it, codes have no ancestors
cohort:
  # The conversion files most admissions under emergency, observation and day-surgery concepts.
  inpatient: [9201, 262, 8870, 581385, 8883]
  icu: [32037, 40481392, 4305366, 4149943, 763903]
# Years are known only in bands of three, so groups are whole bands.
years: {id: 2008-2013, ood: [2014-2016, 2017-2022]}
