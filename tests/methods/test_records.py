import numpy as np

from tests.methods.native import assert_native, needs_known_layout

pytestmark = needs_known_layout
FIELDS = [("kind", "u1"), ("price", "f8"), ("name", "U2")]


def test_fields_are_read_and_written_in_place(without_retracing):
    def total(trades, step):
        found, kept = {}, []
        for k, trade in enumerate(trades):
            kind, price, name = trade
            trade["price"] = price + trades["price"][k - 1]
            trade[0] = kind + step
            found[name] = found.get(name, 0) + trade[-2] * len(name) * (name[1:] == "b") * (name != "c")
            kept.append(trade)
        kept[0]["kind"] = 9
        return found, [each["kind"] for each in kept]

    trades = np.array([(1, 2.5, "ab"), (2, 0.5, "€"), (3, 1.5, "ab")], FIELDS)
    dtypes = [np.dtype(FIELDS, align=True), [("kind", "i2"), ("price", ">f8"), ("name", "S2")]]
    others = [trades[::2].astype(each) for each in dtypes] + [trades[["kind", "name"]], np.zeros(2, "V8"), trades[None]]
    cases = [(each, 1) for each in others] + [(trades, 0.5), (trades, -9), (trades, 2**70)]
    assert_native(total, (trades, 1), *cases, slow=["setitem"])
