"""The iteration order of sets of integers, after random operations."""


def main(text):
    state = int(text)

    def draw(limit):
        nonlocal state
        state = (state * 75 + 74) % 65537
        return state % limit

    orders = []
    members = set()
    for _ in range(30):
        numbers = [draw(90) - 20 for _ in range(draw(12))]
        other = set(numbers)
        operation = draw(12)
        if operation == 0:
            members = members | other
        elif operation == 1:
            members = (members | other) & set(range(0, 70, 2))
        elif operation == 2:
            members = members - other
        elif operation == 3:
            members = members ^ other
        elif operation == 4:
            members ^= other
        elif operation == 5:
            members -= set(list(members)[::2])
        elif operation == 6:
            members.update(numbers)
        elif operation == 7:
            members = members.copy()
        elif operation == 8:
            members = members.symmetric_difference(numbers).difference(numbers[:2])
        elif operation == 9:
            members = set(dict.fromkeys(numbers))
        else:
            for number in numbers:
                members.discard(number + 1)
                members.add(number)
        orders.append((operation, list(members)))
    return str(orders)
