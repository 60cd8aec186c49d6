"""A tiny CTC checkpoint in Hugging Face's layout, and a local hub that serves a model's files."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import transformers

from forms import TINY_ENCODER

THEIR_TOKENS = ["<s>", "[UNK]", "E", "|", "<pad>", "A", "B"]


def write_checkpoint(folder, kind="Wav2Vec2", rate=16000, scales=True, **changes):
    """Save a tiny CTC model with random weights. Returns it and its feature extractor."""
    config = getattr(transformers, f"{kind}Config")(
        **TINY_ENCODER | changes, vocab_size=len(THEIR_TOKENS), pad_token_id=4
    )
    model = getattr(transformers, f"{kind}ForCTC")(config).eval()
    model.save_pretrained(folder)
    audio = transformers.Wav2Vec2FeatureExtractor(sampling_rate=rate, do_normalize=scales)
    audio.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(THEIR_TOKENS)}))
    return model, audio


COMMIT = "c0ffee" * 6 + "abcd"


@contextmanager
def local_hub(files, cache, monkeypatch):
    """Serve `files`, bytes by name, as every model of a hub. Yields the names that are fetched."""
    fetched = []
    digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
    tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": digests[n]} for n in files]
    info = {"id": "some/encoder", "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            body = files.get(name) or json.dumps(tree if "/tree/" in self.path else info).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", digests.get(name, "none"))
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            if self.command == "GET":
                fetched.extend({name} & set(files))
                self.wfile.write(body)

        def do_HEAD(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
        try:
            yield fetched
        finally:
            server.shutdown()
