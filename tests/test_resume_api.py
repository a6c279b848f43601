"""What a stored run remembers and verifies, through the Python API."""

import sqlite3
from contextlib import closing

import pytest

import tmagent


def test_weights_bound_to_another_start_state_resume(tmp_path):
    rules = "a 0 -> b 1 R\nb * -> a * R\na _ -> accept _ S\nb _ -> reject _ S"
    tmagent.save_weights(tmagent.parse(rules), tmp_path / "a.npz")
    program = tmagent.load_weights(tmp_path / "a.npz", tmagent.parse(f"start: b\n{rules}"))
    url = f"sqlite:{tmp_path}/b.db"
    assert tmagent.run(program, "00000", tape=url, max_steps=2).verdict == "limit"
    assert (result := tmagent.resume(url)).verdict == "accept" and result.tape == "01010"
    tmagent.save_weights(program, tmp_path / "b.npz")
    assert tmagent.run(tmagent.load_weights(tmp_path / "b.npz"), "00000").tape == "01010"


def test_resume_stores_new_budgets(tmp_path):
    url = f"sqlite:{tmp_path}/r.db"
    with pytest.raises(tmagent.OracleError, match="budget of 1 "):
        tmagent.run("next_prime", "1110001", tape=url, max_calls=1)
    for options in ({"max_calls": 3}, {}):
        with pytest.raises(tmagent.OracleError, match="budget of 3 "):
            tmagent.resume(url, **options)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM blocks",
        "UPDATE blocks SET cells = CAST(X'FFFF' || substr(cells, 3) AS BLOB)",
        """UPDATE settings SET text = replace(text, '["L"]', '["R"]')""",
        """UPDATE registers SET text = replace(text, '"steps": 50', '"steps": 58')""",
    ],
)
def test_well_formed_damage_is_detected(tmp_path, damage):
    tmagent.run("bb4", tape=f"sqlite:{tmp_path}/r.db", max_steps=50)
    with closing(sqlite3.connect(tmp_path / "r.db")) as database, database:
        database.execute(damage)
    with pytest.raises(tmagent.InputError, match="damaged"):
        tmagent.resume(f"sqlite:{tmp_path}/r.db")
