# The study of Guo et al., "EHR Foundation Models Improve Robustness in the Presence of Temporal Distribution Shift"
# (doi:10.1101/2022.04.15.22273900), in full: 375 neural trials at width 800. It is meant for GPUs.
# Change data.path, and nothing else.
data:
  path: ../data/omop
  codes: source
cohort:
  admissions: one
tasks: [mortality, long_stay, readmission, icu]
years: {id: 2009-2012, ood: [2013-2016, 2017-2021]}
models:
  - count_lr
  - count_lr_oracle
  - clmbr_gru_lr
  - clmbr_transformer_lr
  - ete_gru
  - ete_transformer
  - count_gbm
  - count_gbm_oracle
  - clmbr_gru_gbm
  - clmbr_transformer_gbm
bootstrap: 1000
features:
  inputs: paper
pretraining: {epochs: 200, patience: 20, batch_days: 2000, sizes: [0.1, 0.25, 0.5]}
ete: {epochs: 50, patience: 10, batch_days: 2000}
grids:
  gru:
    width: 800
    rate: [1e-2, 1e-3, 1e-4]
    dropout: [0, 0.1, 0.2]
    decay: [0.1, 0.01, 0.001]
    code_dropout: 0.2
  transformer:
    width: 800
    heads: 8
    head_width: 64
    feed_forward: 2048
    rate: [1e-4, 1e-5]
    dropout: [0, 0.2, 0.4]
    decay: [0.1, 0.01]
    layers: [6, 12]
    code_dropout: [0.2, 0.4]
  lr:
    c: [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1, 10, 100]
  gbm:
    rate: [0.01, 0.1, 0.2]
    leaves: [100, 300]
    boosting: [gbdt, dart, goss]
    trees: 1000
    patience: 10
resources:
  workers: 2
