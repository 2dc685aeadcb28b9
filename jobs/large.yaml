# One large pretraining of each encoder, on every training patient, with batches that fill eight GPUs.
data:
  path: ../data/omop
years: {id: 2009-2012, ood: [2013-2016, 2017-2021]}
models: [count_lr, clmbr_gru_lr, clmbr_transformer_lr]
pretraining: {patients: all, epochs: 30, patience: 5, batch_days: 64000}  # 8,000 days for each worker
grids:
  gru: {width: 800, rate: 1e-2, dropout: 0.1, decay: 0.1}
  transformer: {width: 800, layers: 12, heads: 8, head_width: 64, feed_forward: 2048, rate: 3e-4, dropout: 0.2}
resources:
  workers: 8
  gpus_per_worker: 1  # so the run waits for a cluster's autoscaler, and never falls back on CPUs
