import hashlib
import io
import json
import threading
import time
import zipfile
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from envs.errors import UserError
from envs.trials.download import download
from envs.trials.search import download_folder, find_trials


@pytest.fixture
def zenodo(trial_path, tmp_path, monkeypatch):
    """A server on loopback. ``faults`` lists what goes wrong with the next transfers of the zip."""
    monkeypatch.setenv("GAZEGYM_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for suffix in (".txt", ".tar.bz2"):
            archive.write(trial_path.with_suffix(suffix), f"seaquest/{trial_path.stem}{suffix}")
    files = {"seaquest.zip": packed.getvalue(), "meta_data.csv": b"GameName,trial_id,load_trial\nseaquest, 1, 7\n"}
    listing = [{"key": k, "size": len(v), "checksum": f"md5:{hashlib.md5(v).hexdigest()}"} for k, v in files.items()]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(self.path.removeprefix("/records/3451402/files/"), json.dumps({"files": listing}).encode())
            fault = server.faults.pop(0) if self.path.endswith(".zip") and server.faults else None
            server.transfers += self.path.endswith(".zip")
            named = self.headers["User-Agent"].startswith("gazegym")
            self.send_response({"busy": 503, "later": 429, "tomorrow": 429}.get(fault, 200) if named else 403)
            if fault in ("later", "tomorrow"):
                self.send_header("Retry-After", "7" if fault == "later" else formatdate(time.time() + 86_400))
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write({"cut": body[:999], "corrupt": body[::-1]}.get(fault, body))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.transfers, server.url = [], 0, f"http://127.0.0.1:{server.server_port}"
        server.waits = waits
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_bad_transfers_are_retried_and_training_finds_the_result(zenodo):
    zenodo.faults = ["cut", "corrupt", "busy"]
    download("Seaquest", zenodo.url)
    (trial,) = find_trials(None, "seaquest")
    assert len(trial.read()) == 600 and trial.facts.continues == "7" and "CC BY" in trial.facts.credit
    download("seaquest", zenodo.url)
    assert zenodo.transfers == 4


def test_the_servers_wish_to_wait_is_honoured(zenodo):
    zenodo.faults = ["tomorrow", "later"]
    with pytest.raises(UserError, match=r"asks us to wait 86,[34]\d\d s"):
        download("seaquest", zenodo.url)
    assert download("seaquest", zenodo.url).exists() and zenodo.waits == [7]


@pytest.mark.parametrize("fault", ["cut", "corrupt"])
def test_a_transfer_that_never_succeeds_leaves_no_file(zenodo, fault):
    zenodo.faults = [fault] * 9
    with pytest.raises(UserError, match="failed 4 times"):
        download("seaquest", zenodo.url)
    assert [path.name for path in download_folder().glob("[!.]*")] == ["meta_data.csv"]
    with pytest.raises(UserError, match="python -m envs download seaquest"):
        find_trials(None, "seaquest")


def test_without_a_network_the_message_says_what_to_get_and_where_to_put_it(zenodo):
    zenodo.shutdown()
    zenodo.server_close()
    with pytest.raises(UserError, match=f"files/seaquest.zip.*put both in {download_folder()}"):
        download("seaquest", zenodo.url)
