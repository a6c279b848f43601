"""Exact search by cosine similarity, in one pass over a corpus whose embeddings are cached."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import batched
from typing import Any

import numpy as np

from tmagent.errors import InputError, require_extra
from tmagent.files import write_atomically
from tmagent.studies.qa.files import Passage

_BLOCK_SIZE = 512  # passages that are embedded, cached and searched together


class Retriever:
    """Searches with the sentence-transformers model `embedder`, a name or a directory."""

    def __init__(self, embedder: str) -> None:
        with require_extra("qa", "sentence-transformers"):
            from platformdirs import user_cache_path
            from sentence_transformers import SentenceTransformer
        try:
            self._model = SentenceTransformer(embedder).float()
        except (OSError, ValueError) as error:
            hint = "--embedder takes the name or directory of a sentence-transformers model"
            raise InputError(f"cannot load {embedder}: {error}", hint=hint) from error
        # E5 was trained with these prefixes, but its files do not name them as other models' do.
        is_e5 = re.search(r"(?<![a-z\d])e5[-_](small|base|large)", embedder, re.IGNORECASE)
        self._query_prefix = "query: " if is_e5 else None
        self._passage_prefix = "passage: " if is_e5 else None
        self._model_name = embedder
        self._cache_directory = user_cache_path("tmagent") / "embeddings"
        with suppress(OSError):  # writing the first file then reports the cause
            self._cache_directory.mkdir(parents=True, exist_ok=True)

    def find_nearest(
        self,
        questions: Sequence[str],
        corpus: Iterable[Passage],
        count: int,
        on_progress: Callable[[int], object],
    ) -> list[list[Passage]]:
        """Return the `count` passages nearest to each question, the nearest first.

        `on_progress` receives the number of passages searched so far.
        """
        queries = self._model.encode_query(  # [questions, d]
            questions, prompt=self._query_prefix, normalize_embeddings=True
        )
        scores = np.empty((len(questions), 0))  # [questions, at most count], as is `nearest`
        nearest = np.empty(scores.shape, object)
        searched_count = 0
        for block in batched(corpus, _BLOCK_SIZE, strict=False):
            vectors = self._get_embeddings([passage.contents for passage in block])  # [block, d]
            scores = np.hstack([scores, queries @ vectors.T])
            passages = np.fromiter(block, object)
            nearest = np.hstack([nearest, np.tile(passages, (len(questions), 1))])
            order = np.argsort(-scores, kind="stable")[:, :count]
            scores = np.take_along_axis(scores, order, 1)
            nearest = np.take_along_axis(nearest, order, 1)
            searched_count += len(block)
            on_progress(searched_count)
        return list(nearest.tolist())

    def _get_embeddings(self, texts: list[str]) -> Any:
        digest = sha256(json.dumps([self._model_name, texts]).encode()).hexdigest()
        path = self._cache_directory / f"{digest}.npy"
        with suppress(OSError, ValueError, EOFError):
            cached = np.load(path)
            # One passage is embedded again, in case the model has changed under its name.
            if cached[0] @ self._embed_passages(texts[:1])[0] > 0.9999:
                return cached
        vectors = self._embed_passages(texts)
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, vectors)
        return vectors

    def _embed_passages(self, texts: list[str]) -> Any:
        return self._model.encode_document(
            texts, prompt=self._passage_prefix, normalize_embeddings=True
        )
