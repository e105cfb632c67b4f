"""Downloads over TLS, and a backbone from the real hub, whose own client shares the cache."""

import hashlib
import http.server
import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path

import darknet
import pytest

ROOT = Path(__file__).resolve().parents[2]
BACKBONE = "timm/mobilenetv3_small_100.lamb_in1k"
WEIGHTS = Path("backup/tiny_final.weights")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        content = WEIGHTS.read_bytes()
        self.send_response(302 if self.path == "/plain" else 200)
        self.send_header("Location", f"http://localhost:{self.server.server_port}/tiny.weights")
        self.send_header("Content-Length", str(10**9 if self.path == "/endless" else len(content)))
        self.end_headers()
        self.wfile.write(content)
        while self.path == "/endless":
            self.server.is_sending.set()
            self.wfile.write(content[:9])
            time.sleep(0.01)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("NO_PROXY", "localhost")


@pytest.fixture
def server(tmp_path):
    """It serves the project's weights over TLS, with a certificate that no system trusts."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    words += " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    subprocess.run([*words.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.ThreadingHTTPServer(("localhost", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.origin, server.certificate = f"https://localhost:{server.server_port}", certificate
        server.is_sending = threading.Event()
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_tls_needs_a_trusted_certificate_and_is_never_given_up(server, monkeypatch):
    checksum = hashlib.sha256(WEIGHTS.read_bytes()).hexdigest()
    address = f"{server.origin}/tiny.weights#sha256={checksum}"
    with pytest.raises(darknet.DarknetError, match=r"certificate.*SSL_CERT_FILE"):
        darknet.evaluate("tiny.data", "tiny.cfg", address)
    monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
    expected = darknet.evaluate("tiny.data", "tiny.cfg", WEIGHTS)
    assert darknet.evaluate("tiny.data", "tiny.cfg", address) == expected
    with pytest.raises(darknet.DarknetError, match="https only"):
        darknet.evaluate("tiny.data", "tiny.cfg", f"{server.origin}/plain")


def test_ctrl_c_ends_a_download_and_leaves_nothing(server, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))

    def interrupt():
        server.is_sending.wait()
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        darknet.init("images", weights=f"{server.origin}/endless", out_dir=tmp_path / "project")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def hub_client(*, offline):
    """Has huggingface_hub fetch the backbone. It reads its variables once, on import."""
    source = "import sys, huggingface_hub as hub\n"
    source += "for file in sys.argv[2:]: print(hub.hf_hub_download(sys.argv[1], file))"
    words = [sys.executable, "-c", source, BACKBONE, "config.json", "model.safetensors"]
    environment = os.environ | {"HF_HUB_OFFLINE": str(int(offline))}
    return subprocess.run(words, env=environment, capture_output=True, text=True, check=False)


def test_three_lines_train_a_backbone_from_the_hub(monkeypatch, tmp_path):
    fetched = hub_client(offline=False)
    if fetched.returncode:
        pytest.skip(f"the hub is out of reach: {fetched.stderr[-200:]}")
    images = shutil.copytree("images", tmp_path / "my-images")
    shutil.copy("tiny.names", images)
    with monkeypatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        theirs = darknet.init(images, backbone=BACKBONE, size=64, out_dir=tmp_path / "theirs")
    shutil.rmtree(tmp_path / "hub")

    guide = (ROOT / "docs/fine-tuning.md").read_text()
    source = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[0]
    source = re.sub(r'backbone="[^"]*"', f'backbone="{BACKBONE}", size=64, epochs=15', source)
    monkeypatch.chdir(tmp_path)
    exec(source, names := {})  # noqa: S102
    assert names["project"].weights.read_bytes() == theirs.weights.read_bytes()
    assert names["run"].best_map > 0.5 and names["run"].best_weights.exists()
    assert hub_client(offline=True).stdout == fetched.stdout
