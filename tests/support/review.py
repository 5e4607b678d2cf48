"""Filling a review store with the tiny model's real answers, and labelling over HTTP."""

import hashlib
import itertools
from collections import Counter

from sqlalchemy import select

from demur import load
from demur.monitoring.monitor import Monitor
from demur.review import deletion, lookups, tables
from demur.review.audit_sample import AuditSample
from demur.review.cases import NewCase, Upload, priority_of
from demur.review.database import Database
from demur.review.hashes import case_id
from demur.review.intake import Intake
from demur.review.labelling import Labelling
from support import tiny

_serials = itertools.count()


def fresh(pixels):
    """A file of this picture that no other call returns."""
    return tiny.encode(pixels) + b"%08d" % next(_serials)


class Store:
    """The parts that a server uses, without the server."""

    def __init__(self, location, bundle, *, keep_days=None, max_bytes=None, lease_seconds=300):
        self.database, self.model = Database(str(location)), load(bundle)
        self.database.check(keep_days=keep_days, max_bytes=max_bytes)
        self.deleted = Counter()
        self.intake = Intake(self.database, self.deleted.update)
        self.labelling = Labelling(self.database, lease_seconds=lease_seconds)
        self.certificate = next(c for c in self.model.info.certificates if c.risk == 0.05)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.database.close()

    def cases(self, image=tiny.AMBIGUOUS, count=1, *, audit=False, call=None, **request):
        """`image` is a file, or pixels to make new files of. `request` is as in an Upload."""
        is_file, info = isinstance(image, bytes), self.model.info
        reading = {name: request.get(name) for name in ("frame", "channels")}
        answer = self.model.predict(image if is_file else fresh(image), **reading).model_dump()
        if answer["triage"]:
            answer["triage"]["call"] = call or "clear"
        for _ in range(count):
            data = image if is_file else fresh(image)
            upload = Upload(data, hashlib.sha256(data).hexdigest(), **request)
            id = case_id(upload, info, secret=self.database.secret)
            yield NewCase(id, upload, info, self.certificate, answer, audit, priority_of(answer))

    def add(self, *arguments, **options):
        cases = [*self.cases(*arguments, **options)]
        assert self.intake.add(cases) == ["whole"] * len(cases)
        return [case.id for case in cases]

    def add_unread(self, file, **options):
        """A case with this file, whether or not the model can read it."""
        (case,), upload = self.cases(**options), Upload(file, hashlib.sha256(file).hexdigest())
        self.intake.add([case._replace(upload=upload)])
        return case.id

    def follow(self, version=None):
        info, policy = self.model.info, self.model._task.policy
        return AuditSample(self.database, info.name, version or info.version, info.classes, policy)

    def monitor(self, sample):
        terms = self.model._task.terms(0.05)
        return Monitor.of(
            self.model.info, sample.read([each for each in (terms.labels, terms.triage) if each])
        )

    def label(self, ids, label, reviewer="Ada"):
        for id in ids:
            self.labelling.label(id, label, reviewer=reviewer)

    def expire(self):
        """How many images went."""
        return sum(each.total() for each in iter(lambda: deletion.expire(self.database), Counter()))

    def listed(self, state=None):
        page = lookups.list_cases(self.database, state=state, after=0, limit=10**6)
        return [case.id for case in page.cases]

    def sample(self):
        """The audit sample, in the order of its turns, with the labels that count."""
        joined = select(*tables.cases.c["id", "audit_label"]).where(tables.cases.c.turn > 0)
        with self.database.reading() as connection:
            return dict(connection.execute(joined.order_by(tables.cases.c.turn)).all())


def label_all(http, truth, **options):
    """Lease and label until no case is left. `truth` gives the label of a file."""
    while (leased := http.post("/v1/review/next", **options)).status_code == 200:
        case = leased.json()
        path = f"/v1/review/cases/{case['id']}"
        label = truth(http.get(f"{path}/image", **options).content)
        body = {"label": label, "reviewer": "Ada", "lease": case["lease"]}
        http.post(f"{path}/label", json=body, **options).raise_for_status()
    assert leased.status_code == 204, leased.text
