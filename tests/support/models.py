"""The published models that the tests use. Run as a script, it downloads them, since tests have no network."""

import sys

from huggingface_hub import snapshot_download

RESNET, MINILM, DINO = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
FILES = ["*.json", "vocab.txt", "merges.txt", "*.model", "model*.safetensors"]


def folder_of(name, *, download=False):
    """Its folder in the hub's cache, or None."""
    try:
        return snapshot_download(name, allow_patterns=FILES, local_files_only=not download)
    except Exception as error:
        if download:
            print(f"cannot download {name}, so its tests will be skipped: {error}", file=sys.stderr)
        return None


if __name__ == "__main__":
    missing = [name for name in (RESNET, MINILM, DINO) if not (folder_of(name) or folder_of(name, download=True))]
    sys.exit(bool(missing))
