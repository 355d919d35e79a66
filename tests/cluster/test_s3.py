"""Results at a URI, on a local S3 server."""

import json
import os
import signal
import time
import uuid

import pytest
import yaml
from commands import TINY
from faults import Subject, open_every_file
from moto.server import ThreadedMotoServer
from processes import wait_for

from msvr.tuning import InputError, StudyError, export, status, stop
from msvr.tuning.commands.tune import run_here
from msvr.tuning.record.files import read_summary
from msvr.tuning.record.reader import open_record
from msvr.tuning.storage import lease, locations
from msvr.tuning.storage.live import RemoteLive
from msvr.tuning.storage.remote_folder import RemoteFolder
from msvr.tuning.storage.study_folder import open_folder

SECRET = "hunter2secret"


@pytest.fixture(scope="module")
def port():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


@pytest.fixture
def uri(port, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "host-a"))
    bucket, options = uuid.uuid4().hex, f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{port}"
    locations.file_system(f"s3://key:{SECRET}@{bucket}?{options}&allow_bucket_creation=true")[0].create_dir(bucket)
    return f"s3://key:{SECRET}@{bucket}/my-study?{options}"


def put(uri, name, content):
    system, root = locations.file_system(uri)
    with system.open_output_stream(f"{root}/{name}") as stream:
        stream.write(content)


@pytest.mark.ray
def test_a_study_on_s3_is_exported_while_it_runs_and_resumed_after_a_kill(uri, own_lab, tmp_path, monkeypatch):
    subject = Subject(own_lab, tmp_path, out=uri)
    subject.gate(6)
    own_lab.env["AWS_EC2_METADATA_DISABLED"] = "true"
    driver = subject.start(more=6, local=True)
    driver.until(lambda: read_summary(uri).get("best_trial") is not None, "a trial was uploaded")
    assert export(uri)[0]["solver"]["method"] == "sox"
    with pytest.raises(InputError, match="in use by another msvr command"), open_folder(uri):
        pass
    os.kill(driver.pid, signal.SIGKILL)
    driver.ends(-signal.SIGKILL)

    before = subject.finished()
    with monkeypatch.context() as same_host:
        same_host.setenv("XDG_CACHE_HOME", str(own_lab.home / ".cache"))
        subject.run_here()
    again = subject.start(local=True).ends(0)  # the study has ended, so this starts no Ray
    assert subject.check(before).name == "my-study"
    assert SECRET not in driver.stderr + again.stderr + again.stdout
    assert export(uri) == [yaml.safe_load(locations.read(uri, "best.yaml"))]
    with open_folder(uri) as folder:
        open_every_file(folder.path)
        assert len(folder.names("weights")) == 1
        assert folder.names("checkpoints") == []


def test_a_study_on_s3_is_watched_stopped_and_learnt_from_by_another_host(uri, tmp_path, monkeypatch):
    monkeypatch.setattr(RemoteLive, "interval", 0)
    study, seen = TINY | {"search": {"pack": 1, "pruner": "none"}}, []

    def steer(event):
        if event.get("evaluation") == 2 and event["trial"] in (1, 2):
            seen.append(status(uri))
            stop(uri, 1 if event["trial"] == 1 else None, wait=False)

    run_here(study, uri, callbacks=[steer])
    assert [(each["status"], each["running"][0]["trial"]) for each in seen] == [("running", 1), ("running", 2)]
    assert (status(uri)["status"], open_record(uri).trials.state.tolist()) == ("stopped", ["complete", "stopped"])

    put(uri, "status.json", json.dumps(seen[0]).encode())
    for age, expected in ((0, "running"), (lease.TERM, "died")):
        put(uri, lease.NAME, json.dumps({"owner": "b", "host": "b", "beat": time.time() - age}).encode())
        assert status(uri)["status"] == expected

    run_here(TINY | {"search": {"learn_from": uri}}, tmp_path / "next")
    assert open_record(tmp_path / "next").trials.lr[0] == open_record(uri).trials.lr[0]
    assert SECRET not in (tmp_path / "next/study.yaml").read_text()


def test_uploads_come_in_an_order_that_any_crash_may_cut(uri, monkeypatch):
    with open_folder(uri) as folder:
        folder.write("study.yaml", "")
        folder.write("weights/old.pt", "old")
    calls = []

    def logged(method):
        return lambda self, name: (calls.append(name), method(self, name))

    for name in ("_put", "_delete"):
        monkeypatch.setattr(RemoteFolder, name, logged(getattr(RemoteFolder, name)))
    order = ["weights/new.pt", "optuna.journal", "checkpoints/pack-0.pt", "trials.parquet", "summary.json"]
    with open_folder(uri) as folder:
        assert folder.read("weights/old.pt") == b"old"
        folder.remove("weights/old.pt")
        for name in reversed(order):
            folder.write(name, name)
        folder.extend("study.yaml", b"")
    assert calls == [*order, "weights/old.pt"]
    assert locations.read(uri, "weights/old.pt") is None


def test_a_failed_upload_is_tried_again(uri, monkeypatch, capsys):
    def refuse(self, name):
        raise OSError("out of reach")

    with open_folder(uri) as folder, monkeypatch.context() as outage:
        folder.write("study.yaml", "text")
        outage.setattr(RemoteFolder, "_put", refuse)
        folder.publish()
        assert "will try again: out of reach" in capsys.readouterr().err
        assert locations.read(uri, "study.yaml") is None
    assert locations.read(uri, "study.yaml") == b"text"


def test_a_lease_is_kept_alive_and_runs_out(uri, monkeypatch):
    def beat():
        return json.loads(locations.read(uri, lease.NAME))["beat"]

    put(uri, lease.NAME, json.dumps({"owner": "b", "host": "b", "beat": time.time() - lease.TERM}).encode())
    monkeypatch.setattr(lease, "BEAT", 0.2)
    with open_folder(uri):
        first = beat()
        wait_for(lambda: beat() > first, "a heartbeat")
    assert locations.read(uri, lease.NAME) is None


@pytest.mark.parametrize("sizes", [(100, 50), (50, 100), (600_000, 600_000)])
def test_a_file_that_is_replaced_while_it_is_read_comes_back_whole(uri, sizes):
    system, root = locations.file_system(uri)
    put(uri, "file", b"a" * sizes[0])
    waiting = [b"b" * sizes[1]]

    class ReplacedOnceOpen:
        def open_input_file(self, path):
            file = system.open_input_file(path)
            while waiting:
                put(uri, "file", waiting.pop())
            return file

    assert locations.read_object(ReplacedOnceOpen(), f"{root}/file") == b"b" * sizes[1]


@pytest.mark.parametrize("content", [b'{"owner": "b", "ho', b"[]", b"{}", b""])
def test_a_garbled_lease_holds_until_it_runs_out(uri, monkeypatch, content):
    put(uri, lease.NAME, content)
    with pytest.raises(InputError, match="in use by another msvr command, on an unknown host"), open_folder(uri):
        pass
    monkeypatch.setattr(lease, "TERM", -1)
    with open_folder(uri):
        assert json.loads(locations.read(uri, lease.NAME))["owner"]


def test_a_driver_that_has_lost_its_lease_writes_nothing(uri):
    with pytest.raises(StudyError, match="on other, has taken over"), open_folder(uri) as folder:  # noqa: PT012
        put(uri, lease.NAME, json.dumps({"owner": "b", "host": "other", "beat": time.time()}).encode())
        folder.write("study.yaml", "text")
    assert locations.read(uri, "study.yaml") is None
    assert locations.read(uri, lease.NAME) is not None


@pytest.mark.parametrize(("bucket", "message"), [("@", "holds other files, such as cat.jpg"), ("@no", "cannot use")])
def test_a_place_that_is_not_for_results_is_refused(uri, bucket, message):
    put(uri, "cat.jpg", b"")
    with pytest.raises(InputError, match=message) as refusal, open_folder(uri.replace("@", bucket)):
        pass
    assert SECRET not in str(refusal.value)
    assert locations.read(uri, lease.NAME) is None
