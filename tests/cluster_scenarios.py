"""Two Ray nodes, an MLflow server and an S3 server, all on loopback. test_cluster.py runs this file."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import boto3
import pandas as pd
import pytest
from mlflow import MlflowClient

import inline
from processes import ehrshift, kill_tree, wait_for

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
HEAD, TRACKING = "127.0.0.2:6379", "http://127.0.0.1:5000"
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_health_check_period_ms": "1000",
    "GLOO_SOCKET_IFNAME": "lo",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def cluster(small_study, tmp_path_factory):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == [], (
        "run test_cluster.py"
    )
    os.environ.update(ENVIRONMENT)
    folder, scratch, started = tmp_path_factory.mktemp("cluster"), tempfile.mkdtemp(), []
    (folder / "unshared").mkdir()

    def start(*command, ready=None, **environment):
        log = folder / f"{len(started)}.log"
        with log.open("w") as file:
            started.append(
                subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=file, stderr=file)
            )
        if ready:
            wait_for(lambda: ready in log.read_text(), started[-1], 0.2)
        return started[-1]

    def add_node():
        # Like another host, it has folders of its own: one to test with, and the one that Ray unpacks jobs into.
        own = f"mount -t tmpfs none unshared && mount -t tmpfs none {scratch}/session_latest/runtime_resources"
        number, hide = len(started), own + ' && exec "$@"'
        ports = [
            f"--dashboard-agent-listen-port={52_400 + number}",
            f"--min-worker-port={number * 5000}",
            f"--max-worker-port={number * 5000 + 999}",
        ]
        node = [
            "ray",
            "start",
            "--block",
            f"--address={HEAD}",
            f"--node-ip-address=127.0.0.{number}",
            "--num-cpus=1",
            *ports,
        ]
        return start(
            "unshare",
            "--mount",
            "sh",
            "-c",
            hide,
            "-",
            *node,
            ready="Ray runtime started",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1",
        )

    start(sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", "9000")
    start("mlflow", "server", "--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db")
    subprocess.run(["ray", "get-auth-token", "--generate"], check=True, capture_output=True)
    head = ["--head", "--block", "--node-ip-address=127.0.0.2", "--num-cpus=1", f"--temp-dir={scratch}"]
    start("ray", "start", *head, ready="Ray runtime started")
    node = add_node()
    wait_for(lambda: listening(9000) and listening(5000) and listening(8265), every=0.2)

    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="ehr")
    for path in Path(small_study["data"]["path"]).iterdir():
        s3.upload_file(path, "ehr", f"omop/{path.name}")
    study = {**small_study, "tasks": "long_stay", "models": ["count_lr", "clmbr_gru_lr", "ete_gru"]}
    study |= {"grids": {"gru": {"width": 8, "rate": 0.003, "dropout": 0}}, "resources": {"workers": 2}}
    study["pretraining"] = {"epochs": 8, "patience": 8, "batch_days": 100, "probes": False}

    checkout = folder / "checkout"
    for name in ("platform", "jobs"):
        shutil.copytree(ROOT / name, checkout / name)
    shutil.copy(ROOT / ".rayignore", checkout)
    (checkout / "ehrshift").symlink_to("platform")
    (checkout / "jobs/test.yaml").write_text(json.dumps(study))
    for name in (
        "person.csv",
        "export/person.parquet",
        "jobs/labels.csv",
        "platform/data/person.csv",
        "results/report.html",
    ):
        (checkout / name).parent.mkdir(exist_ok=True)
        (checkout / name).write_text("patient data")
    yield SimpleNamespace(
        folder=folder, checkout=checkout, study=study, s3=s3, node=node, add_node=add_node, scratch=Path(scratch)
    )
    for process in started:
        kill_tree(process)
    shutil.rmtree(scratch, ignore_errors=True)


def submit(cluster, *arguments):
    """The command of docs/cluster.md."""
    job = ["env", f"MLFLOW_TRACKING_URI={TRACKING}", "python", "-m", "ehrshift", "run", "jobs/test.yaml", *arguments]
    command = [
        "ray",
        "job",
        "submit",
        "--address",
        "http://127.0.0.1:8265",
        "--working-dir",
        ".",
        "--runtime-env",
        "jobs/runtime.yaml",
        "--",
        *job,
    ]
    with (cluster.folder / "job.log").open("w") as log:
        return subprocess.Popen(command, cwd=cluster.checkout, stdout=log, stderr=log)


def run_joined(cluster, *arguments, **environment):
    environment = os.environ | {"RAY_ADDRESS": HEAD, "MLFLOW_TRACKING_URI": TRACKING} | environment
    return ehrshift(cluster.checkout, "run", "jobs/test.yaml", *arguments, env=environment)


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["--out", "../shared"], {"MLFLOW_TRACKING_URI": ""}, "cannot track to an SQLite file"),
        (["--out", "../unshared/out"], {}, "cannot see"),
        (
            ["--out", "../shared", "--set", "resources={cpus_per_worker: 2, wait_minutes: 0.01}"],
            {},
            "can never start on 2 node",
        ),
    ],
)
def test_what_would_fail_later_is_refused_before_any_work(arguments, environment, message, cluster):
    done = run_joined(cluster, *arguments, **environment)
    assert (done.returncode, message in done.stderr, "events" in done.stderr) == (2, True, False), done.stderr


def test_a_cluster_with_no_autoscaler_is_waited_for_briefly(cluster):
    program = "import ray, ehrshift.runtime.cluster as c; ray.init(); assert c._has_no_autoscaler()"
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"RAY_ADDRESS": HEAD}, check=True)


def test_a_failed_job_says_so_and_no_patient_data_is_uploaded(cluster):
    assert submit(cluster, "--out", "results").wait() != 0
    assert "job's working directory, which Ray deletes" in (cluster.folder / "job.log").read_text()
    uploaded = [
        path
        for path in cluster.scratch.glob("session_latest/runtime_resources/working_dir_files/**/*")
        if path.is_file()
    ]
    assert {"cli.py", "availability.sql", "report.html", "test.yaml"} <= {path.name for path in uploaded}
    assert not [path for path in uploaded if path.read_bytes() == b"patient data"]


def test_a_job_on_s3_survives_a_lost_node(cluster, tmp_path):
    def keys(kind="network"):
        found = cluster.s3.list_objects_v2(Bucket="ehr", Prefix=f"out/store/{kind}")
        return [item["Key"] for item in found.get("Contents", [])]

    def logs():
        chatter = cluster.s3.get_object(Bucket="ehr", Key="out/ray.log")["Body"].read().decode()
        return (cluster.folder / "job.log").read_text() + chatter[-4000:]

    arguments = ["--set", "data.path=s3://ehr/omop", "--out", "s3://ehr/out"]
    job = submit(cluster, *arguments)
    wait_for(lambda: keys("events"), job, 0.2)
    # As from another machine, with no lock file in common.
    second = run_joined(cluster, *arguments, TMPDIR=str(tmp_path))
    assert (second.returncode, "Another run is writing" in second.stderr) == (2, True)
    wait_for(lambda: any("checkpoint" in key for key in keys()), job, 0.2)
    kill_tree(cluster.node)
    assert not any("manifest" in key for key in keys()), "the node was lost during pretraining"
    cluster.add_node()
    assert job.wait() == 0, logs()

    said = (cluster.folder / "job.log").read_text()
    assert "s3://ehr/out/report.html" in said
    assert len(said.splitlines()) < 100
    inline.run(cluster.study, tmp_path / "calm", until="metrics")
    for name, read in (("predictions.parquet", pd.read_parquet), ("metrics.csv", pd.read_csv)):
        stored = io.BytesIO(cluster.s3.get_object(Bucket="ehr", Key=f"out/{name}")["Body"].read())
        pd.testing.assert_frame_equal(read(stored), read(tmp_path / "calm" / name), atol=2e-3, rtol=1e-2)
    client = MlflowClient(TRACKING)
    runs = client.search_runs([client.get_experiment_by_name("ehrshift").experiment_id])
    assert sorted(run.data.tags["stage"] for run in runs) == [
        "ete",
        *["final"] * 3,
        "head",
        "head",
        "pretraining",
        "study",
    ]
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert "report.html" in {file.path for run in runs for file in client.list_artifacts(run.info.run_id)}
