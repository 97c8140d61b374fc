"""A small text classifier, in NumPy, serving requests of varying length.

optix run examples/inference.py [REQUESTS]
"""

import os
import sys
import zlib

# As in most services: matrices this small gain nothing from threads that compete with requests.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

import optix

VOCABULARY, WIDTH, HEADS, LAYERS, CLASSES = 4096, 128, 4, 2, 8
WORDS = ["the", "quick", "profiler", "finds", "slow", "kernels", "and", "noisy", "machines"]


def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(e / e.sum(axis=-1, keepdims=True))


@optix.span
def normalise(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(axis=-1, keepdims=True)
    return np.asarray(centred / (x.std(axis=-1, keepdims=True) + 1e-5))


@optix.span
def tokenise(text: str) -> np.ndarray:
    return np.array([zlib.crc32(word.encode()) % VOCABULARY for word in text.split()])


class Model:
    def __init__(self, rng: np.random.Generator) -> None:
        def weights(rows: int, columns: int) -> np.ndarray:
            return np.asarray(rng.standard_normal((rows, columns), np.float32) / rows**0.5)

        self.embedding = weights(VOCABULARY, WIDTH)
        self.layers = [
            (weights(WIDTH, 3 * WIDTH), weights(WIDTH, 4 * WIDTH), weights(4 * WIDTH, WIDTH))
            for _ in range(LAYERS)
        ]
        self.head = weights(WIDTH, CLASSES)

    @optix.span("model")
    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        x = self.embedding[tokens]
        for qkv, up, down in self.layers:
            with optix.span("attention"):
                q, k, v = (x @ qkv).reshape(len(x), 3, HEADS, -1).transpose(1, 2, 0, 3)
                mixed = softmax(q @ k.transpose(0, 2, 1) / (WIDTH / HEADS) ** 0.5) @ v
                x = normalise(x + mixed.transpose(1, 0, 2).reshape(x.shape))
            with optix.span("feed_forward"):
                x = normalise(x + np.maximum(x @ up, 0) @ down)
        return softmax(x.mean(axis=0) @ self.head)


def make_requests(rng: np.random.Generator, count: int) -> list[str]:
    return [" ".join(rng.choice(WORDS, size=rng.integers(64, 96))) for _ in range(count)]


def serve(model: Model, requests: list[str]) -> list[int]:
    answers = []
    for text in requests:
        with optix.span("request", characters=len(text)):
            answers.append(int(model(tokenise(text)).argmax()))
        optix.step()
    return answers


def main() -> None:
    rng = np.random.default_rng(0)
    with optix.span("load_model"):
        model = Model(rng)
    answers = serve(model, make_requests(rng, int(sys.argv[1]) if len(sys.argv) > 1 else 1000))
    print(f"served {len(answers)} requests")


if __name__ == "__main__":
    main()
