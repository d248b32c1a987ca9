"""The pretrained models that tests use. `make models` runs this file to download them."""

TOKENIZER = "distilbert/distilgpt2"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_TOKENIZER_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]
FILES = {TOKENIZER: _TOKENIZER_FILES, EMBEDDER: [*_TOKENIZER_FILES, "model.safetensors"]}


def needs_model(name):
    """Skips the test unless transformers can load that model offline."""
    from importlib.util import find_spec

    from huggingface_hub import try_to_load_from_cache

    from tests.helpers import unavailable

    is_cached = all(isinstance(try_to_load_from_cache(name, file), str) for file in FILES[name])
    if not (is_cached and find_spec("transformers") and find_spec("torchdata")):
        unavailable(f"{name} is not installed: run `make models`")


if __name__ == "__main__":
    import sys

    from huggingface_hub import hf_hub_download

    for model in sys.argv[1:] or FILES:
        for each in FILES[model]:
            hf_hub_download(model, each)
