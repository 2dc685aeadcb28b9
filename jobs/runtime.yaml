# The runtime environment for `ray job submit --working-dir .`; docs/cluster.md has the command.
# Only the package and the study files are uploaded. Everything else in the checkout stays here, patient data included.
excludes:
  - "*"
  - "!/platform/"
  - "!/platform/**/"
  - "!/platform/**/*.py"
  - "!/platform/**/*.sql"
  - "!/platform/*.yaml"
  - "!/platform/eval/templates/*"
  - "!/ehrshift"
  - "!/jobs/"
  - "!/jobs/*.yaml"
env_vars:
  MLFLOW_DISABLE_TELEMETRY: "true"
