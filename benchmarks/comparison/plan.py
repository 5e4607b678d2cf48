"""Which networks are trained, and on what."""

from dataclasses import dataclass

SIZE = 32
EPOCHS = 4
SEED = 0
LEFT_OUT = ("basophil", "erythroblast")
CRITICAL = "immature_granulocyte"
FASHION_IMAGES = 12_000

# CUPID, energy and Mahalanobis change no weight, so the plain network is each of them alone.
_PLAIN = "softmax,energy,mahalanobis,cupid"
_COMBINED = ""


@dataclass(frozen=True)
class Entry:
    experiment: str
    name: str
    methods: str
    settings: tuple[str, ...] = ()
    label_noise: float = 0.0
    epochs: int = EPOCHS

    @property
    def key(self) -> str:
        return f"{self.experiment}.{self.name}"


PLAN = [
    Entry("blood", "plain", _PLAIN),
    Entry("blood", "combined", _COMBINED),
    Entry("blood", "sync", "sync"),
    Entry("blood", "sync-gamma-0.5", "sync", ("sync.gamma=0.5",)),
    Entry("blood", "selectivenet", "selectivenet"),
    Entry("blood", "gamblers", "gamblers"),
    Entry("blood", "dropout", "dropout"),
    Entry("blood", "mc-dropout", "mc_dropout"),
    Entry("blood", "ensemble", "ensemble"),
    Entry("blood", "gem-core", "gem", ("gem.variant=core",)),
    Entry("blood", "gem-mix", "gem", ("gem.variant=mix",)),
    Entry("blood", "gem-fi", "gem"),
    Entry("blood", "marvel", "marvel"),
    Entry("blood", "outlier-exposure", "outlier_exposure"),
    Entry("long-tail", "plain", "softmax"),
    Entry("long-tail", "combined", _COMBINED),
    Entry("long-tail", "marvel", "marvel"),
    Entry("long-tail", "marvel-one-expert", "marvel", ("marvel.experts=1",)),
    Entry("long-tail", "marvel-cosine", "marvel", ("marvel.head=cosine",)),
    # The thinned set gives only about a hundred steps in the usual budget.
    Entry("long-tail", "plain-16-epochs", "softmax", epochs=16),
    Entry("long-tail", "combined-16-epochs", _COMBINED, epochs=16),
    Entry("long-tail", "marvel-16-epochs", "marvel", epochs=16),
    Entry("signs", "plain", "softmax"),
    Entry("signs", "combined", _COMBINED),
    Entry("signs", "marvel", "marvel"),
    Entry("fashion", "plain", _PLAIN),
    Entry("fashion", "combined", _COMBINED),
    Entry("fashion", "dropout", "dropout"),
    Entry("fashion", "gem-fi", "gem"),
    Entry("fashion", "marvel", "marvel"),
    Entry("fashion", "combined-noise-20", _COMBINED, label_noise=0.2),
    Entry("fashion", "combined-noise-40", _COMBINED, label_noise=0.4),
]
