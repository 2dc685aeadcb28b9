# The runtime environment for `ray job submit --working-dir .`; docs/cluster.md has the command.
# Only the package and the study files are uploaded. Everything else in the checkout stays here, patient data included.
excludes:
  - "*"
  - "!/."
  - "!/jobs"
  - "/jobs/*"
  - "!/jobs/*.yaml"
  - "!/ehrshift"
  - "!/ehrshift/**"
  - "/ehrshift/**/*.*"
  - "!/ehrshift/**/*.py"
  - "!/ehrshift/**/*.sql"
  - "!/ehrshift/*.yaml"
  - "!/ehrshift/eval/report/templates/*"
env_vars:
  MLFLOW_DISABLE_TELEMETRY: "true"
