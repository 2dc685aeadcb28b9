# MIMIC-IV in MEDS. docs/mimic.md goes from the download to the report.
data:
  path: ../data/mimic_meds
  year_offsets: ../data/mimiciv/hosp/patients.csv.gz
  # meds: {race_column: race}  # for older conversions, which have a column in place of RACE// events
# Years are known only in bands of three, so groups are whole bands.
years: {id: 2008-2013, ood: [2014-2016, 2017-2022]}
