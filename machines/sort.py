"""Sort integers of any size, separated by spaces or commas, with quicksort."""


def quicksort(numbers: list[int]) -> list[int]:
    """Return `numbers` in ascending order."""
    if len(numbers) <= 1:
        return numbers
    pivot = numbers[len(numbers) // 2]
    smaller = [number for number in numbers if number < pivot]
    equal = [number for number in numbers if number == pivot]
    larger = [number for number in numbers if number > pivot]
    return quicksort(smaller) + equal + quicksort(larger)


def main(text: str) -> str:
    """Return the numbers in `text` in ascending order.

    >>> main("31 4 -15 9 26 4")
    '-15 4 4 9 26 31'
    >>> main("100000000000000000000,7")
    '7 100000000000000000000'
    """
    numbers = [int(word) for word in text.replace(",", " ").split()]
    return " ".join(str(number) for number in quicksort(numbers))


if __name__ == "__main__":
    print(main(input()))
