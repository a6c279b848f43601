"""The names and messages of exceptions, and operations on dictionary views, ranges and strings."""


def unpack_pair(items):
    first, second = items
    return first + second


def describe_error(function):
    try:
        return function()
    except Exception as error:
        return type(error).__name__, str(error), repr(error), error.args


def build_strings(text):
    """Check that appending in place never changes an alias."""
    copies = []
    result = ""
    for index, character in enumerate(text * 3):
        result += character
        if index % 4 == 0:
            copies.append(result)
        if result[-1] == "a":
            result = result + result[:2]
    alias = result
    result += "!"
    return copies, alias, result


def sort_with_failing_key():
    words = ["2", "b", "1"]
    try:
        words.sort(key=int)
    except ValueError:
        words.sort(key=lambda word: (len(words), word))  # the list is empty while it is sorted
    return words


def read_exception_after_loop():
    for _ in range(1):
        try:
            raise KeyError
        except KeyError as error:  # noqa: F841
            break
    try:
        return error  # noqa: F821
    except UnboundLocalError:
        pass
    try:
        return sum(next(iterator) for iterator in [iter([])])
    except RuntimeError:
        return "converted"


def main(text):
    table = dict({1: "a", 2: "b"}, key=3)
    failing = [
        lambda: [][0],
        lambda: text[99],
        lambda: [].pop(),
        lambda: [1].remove(2),
        lambda: int("it's"),
        lambda: max([]),
        lambda: 10**30 % 0,
        lambda: table["missing"],
        lambda: table[1, 2],
        lambda: unpack_pair([1]),
        lambda: text.index("?"),
    ]
    results = [
        *map(describe_error, failing),
        [sorted(table.keys() & {2, 1, 9}), table.keys() == {1, 2, "key"}, table.items()],
        [range(10)[2:8:2], range(9, 0, -2)[::-1], range(0) == range(3, 1), type(table).__name__],
        [{2, 3, 5, 7, 11}, {*range(3), 40}, {(1, 2): 3}[1, len(text) // 3]],
        build_strings(text),
        [sort_with_failing_key(), read_exception_after_loop()],
    ]
    return "\n".join(map(str, results))
