"""What a calibration split is said to be able to certify."""

from demur.reporting.within_reach import within_reach
from demur.schema.manifest import BY_LABEL, Policy
from support import tiny


def test_with_strata_enough_units_in_all_promise_nothing():
    data = tiny.labelled(150, seed=0)
    assert dict(within_reach(Policy(risk=0.05), data)[0].table.rows)["risk 5%"].startswith("within")

    policy = Policy(risk=0.05, strata=BY_LABEL, stratum_names=tuple(data.classes))
    section, [warning] = within_reach(policy, data)
    assert [name for name, _ in section.table.rows] == [f"risk 5% in {n}" for n in data.classes]
    assert all(words.startswith("out of reach: needs 80") for _, words in section.table.rows)
    assert warning.count("(31 more)") == 3
