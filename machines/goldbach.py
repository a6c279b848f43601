"""Write an even number as the sum of two primes, by asking the oracle `prime` about each."""

from tmagent import call_oracle


def is_prime(number: int) -> bool:
    """Ask the built-in oracle, which takes a binary number and answers 1 or 0."""
    return call_oracle("prime", f"{number:b}") == "1"


def main(text: str) -> str | bool:
    """Return the sum with the smallest prime, or False if there is none.

    >>> main("98")
    '19 + 79'
    >>> main("11")
    False
    """
    total = int(text)
    for first in range(2, total // 2 + 1):
        if is_prime(first) and is_prime(total - first):
            return f"{first} + {total - first}"
    return False


if __name__ == "__main__":
    print(main(input()))
