"""[CLS] vectors from a frozen BERT, cached so that the model is loaded once."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

from urbanbench import Array, UserError
from urbanbench.data.archive import read_archive, write_archive
from urbanbench.data.download import mirror
from urbanbench.files import cache_folder, digest

log = logging.getLogger("urbanbench")


def text_vector(text: str, model: str) -> Array:
    path = cache_folder() / "text" / f"{digest(model, text)}.npz"
    if not path.exists():
        import torch

        tokenizer, encoder = _load(model, mirror())
        with torch.no_grad():
            states = encoder(**tokenizer(text, truncation=True, return_tensors="pt")).last_hidden_state
        write_archive(path, {"model": model, "text": text}, {"vector": states[0, 0].float().numpy()})
    return read_archive(path)[1]["vector"]


@cache
def _load(model: str, mirrored: str | None) -> tuple[Any, Any]:
    import transformers

    log.info("Loading %s to read the tasks' descriptions; this is done once", model)
    transformers.logging.set_verbosity_error()
    # Its retries would otherwise bury the one message below.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    copy = Path(mirrored or "").expanduser() / model
    source = str(copy) if mirrored and copy.is_dir() else model
    try:
        encoder = transformers.AutoModel.from_pretrained(source).eval()
        return transformers.AutoTokenizer.from_pretrained(source), encoder
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot load the text model '{model}' ({reason}). Without a network, put its files in "
            f"$URBANBENCH_MIRROR/{model}, or copy URBANBENCH_CACHE from a machine that has run it. Or leave the "
            "prompt out: 'urbanbench run --methods resat+ridge --cities demo' downloads nothing."
        ) from error
