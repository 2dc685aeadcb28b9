# PhysioNet/CinC Challenge 2012 (Silva et al., ODC-By 1.0) in MEDS, with sets A, B and C placed in 2010, 2011 and 2012.
# The paths start at the folder of public test data.
data:
  path: physionet2012_meds
tasks:
  - {name: death, labels: physionet2012_meds/labels/death.parquet, horizon: 30}
years: {id: 2010-2011, ood: [2012]}
pretraining: {epochs: 5}
ete: {epochs: 5}
grids:
  gru: {width: 32}
  transformer: {width: 32, layers: 1}
