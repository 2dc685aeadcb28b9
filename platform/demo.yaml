# The demo's study. The data is simulated when it starts.
name: demo
years: {id: 2009-2012, ood: [2013-2016, 2017-2021]}
models: [count_lr, clmbr_gru_lr, clmbr_transformer_lr, ete_gru, ete_transformer, count_lr_oracle]
pretraining: {epochs: 8, batch_days: 500, sizes: [0.25]}
ete: {epochs: 6, patience: 2, batch_days: 1000}
grids:
  gru: {width: 48, rate: [0.03, 0.01, 0.003]}
  transformer: {width: 48, rate: [0.03, 0.01, 0.003], layers: 1, heads: 2, head_width: 24, feed_forward: 96}
resources:
  workers: {gru: 2}
