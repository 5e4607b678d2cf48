"""What a calibration split is said to be able to certify."""

from dataclasses import replace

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


def test_the_table_says_where_it_counts_fewer_and_where_the_real_test_is_stricter():
    data = tiny.labelled(600, seed=0)
    section, _ = within_reach(tiny.POLICY, data)
    assert dict(section.table.rows)["risk 1%"].endswith("all 588 would allow 1 error")
    assert "the few that the gates will stop" in section.note
    assert "can be stricter" in section.note
    assert within_reach(Policy(risk=0.05), data, new_gates=False)[0].note.startswith("The unit")


def test_a_few_groups_do_not_hide_that_the_other_images_have_none():
    data = tiny.labelled(150, seed=0)
    mixed = replace(data, groups=["p", "p", *data.names[2:]], unnamed=frozenset(data.names[2:]))
    assert "No group was given for 148 of them" in within_reach(Policy(risk=0.05), mixed)[0].note
