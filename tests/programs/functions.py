"""Scopes, closures, arguments, generators and exceptions."""

from typing import Optional

Grid = list[list[int]]
LIMIT = 3
counter = 0
cache = {}


def increment(amount: Optional[int] = None):  # noqa: UP045
    global counter
    counter += amount or 1
    return counter


def append_to_default(item, items=[]):  # noqa: B006
    items.append(item)
    return items


def describe(first, second=2, /, third=-3, *others, key="k", flag):
    return first, second, third, others, key, flag


def fibonacci(index):
    if index not in cache:
        cache[index] = index if index < 2 else fibonacci(index - 1) + fibonacci(index - 2)
    return cache[index]


def create_counter():
    count = 0

    def advance(step=1):
        nonlocal count
        count += step
        return count

    return advance


def check_closures():
    late = [lambda: index for index in range(LIMIT)]  # noqa: B023
    early = [lambda index=index: index for index in range(LIMIT)]
    first, second = create_counter(), create_counter()
    total = 1

    def get_total():
        return (lambda: total)()

    total = 5
    return [[call() for call in late + early], first(), first(step=4), second(), get_total()]


def check_arguments():
    call = describe
    return [
        describe(1, flag=0),
        call(1, 2, 3, 4, 5, flag=6, key=7),
        describe(*[1, 2], *"ab", flag=None),
        call(*(1,), third=9, flag=1),
        max(*[4, 9, 2]),
        append_to_default(1),
        append_to_default(2),
        sorted(["b", "A", "c"], key=str.lower, reverse=True),
        max({"x": 1, "y": 3}, key={"x": 5, "y": 2}.get),
    ]


def walk(tree):
    if isinstance(tree, list):
        for child in tree:
            yield from walk(child)
    else:
        yield tree


def check_laziness():
    events = []
    squares = (events.append(number) or number * number for number in range(4))
    events.append("created")
    pairs = zip(squares, "ab", strict=False)
    iterator = iter([1, 2, 3, 4, 5])
    return [
        list(pairs),
        list(pairs),
        events,
        next(squares, None),
        list(zip(iterator, iterator, strict=False)),
        any(increment() > 1 for _ in range(9)),
        counter,
        list(walk([1, [2, [3, []], 4]])),
    ]


def check_mutation():
    queue = [1]
    for number in queue:
        if number < 20:
            queue += [2 * number, 2 * number + 1]
    shrinking = list(range(7))
    for number in shrinking:
        shrinking.remove(number)
    cycle = [1]
    cycle.append((cycle, {True: cycle} | {1: cycle}))
    return [len(queue), shrinking, cycle]


def leave_through_finally(events):
    for index in range(4):
        try:
            try:
                if index == 0:
                    continue
                if index == 2:
                    return [events, 1 // (index - 1)]
                events.append([1, 2, 1 // (index - 1)])
            finally:
                events.append(index)
        except ZeroDivisionError as error:
            events.append(str(error))
    return None


def read_unbound(flag):
    if flag:
        value = 1
    return value


def stop_in_generator():
    yield next(iter(()))


def resize_during_iteration():
    table = {1: 1}
    for key in table:
        table[key + 1] = 0


def raise_again():
    try:
        raise KeyError("key")
    except LookupError:
        raise


def get_error_name(function):
    try:
        function()
    except UnboundLocalError:
        return "unbound"
    except RecursionError:
        return "recursion"
    except (TypeError, RuntimeError) as error:
        return "type or runtime" if error else ""
    except Exception as error:
        return f"other {error}"
    else:
        return "none"


def recurse(depth):
    return depth and recurse(depth - 1)


def main(text):
    failing = [
        lambda: read_unbound(False),
        lambda: list(stop_in_generator()),
        lambda: describe(1),
        lambda: text(),
        lambda: recurse(5000),
        lambda: recurse(500),
        resize_during_iteration,
        raise_again,
    ]
    len = max  # a built-in is hidden only in this function
    while (size := len(text.count("a"), 1)) > 5:
        break
    else:
        print("not shown", size)
    results = [check_closures(), check_arguments(), check_laziness(), check_mutation(), size]
    results += [leave_through_finally([]), fibonacci(40), [*map(get_error_name, failing)]]
    return "\n".join(map(repr, results))


if __name__ == "__main__":
    print(main(input()), 1 / 2)
