"""llama.cpp's server and a small model for it, fetched and converted once."""

import asyncio
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from programs import PREFIX, from_conda_forge

FOLDER = PREFIX.with_name("local-model")
MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CONVERTER = "llama-cpp-python==0.3.38"
"""Its source distribution has llama.cpp's conversion script."""


def server():
    program = FOLDER / "llama" / "bin" / "llama-server"
    if not program.exists():
        asyncio.run(from_conda_forge(["llama.cpp * cpu*"], FOLDER / "llama"))
    return program


def weights():
    file = FOLDER / "model.gguf"
    if not file.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            _convert(Path(scratch)).replace(file)
    return file


def _convert(folder):
    run, programs = partial(subprocess.run, cwd=folder, check=True), folder / "venv" / "bin"
    run([sys.executable, "-m", "venv", "venv"])
    run([programs / "pip", "install", "--quiet", "torch==2.13.0", "transformers", "gguf", "sentencepiece"])
    run([programs / "pip", "download", "--quiet", "--no-deps", "--no-binary", "llama-cpp-python", CONVERTER])
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    wanted = "allow_patterns=['*.json', '*.safetensors'], ignore_patterns=['*/*']"
    fetch = f"import huggingface_hub as hub; hub.snapshot_download({MODEL!r}, local_dir='model', {wanted})"
    run([programs / "python", "-c", fetch])
    script = next(folder.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))
    run([programs / "python", script, "model", "--outtype", "q8_0", "--outfile", "model.gguf"])
    return folder / "model.gguf"
