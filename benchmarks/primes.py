"""A program for the front end to compile: it counts primes with the sieve of Eratosthenes."""


def main(text: str) -> str:
    """Return the number of primes below the number in `text`.

    >>> main("100")
    '25'
    """
    limit = int(text)
    is_prime = [True] * limit
    prime_count = 0
    for number in range(2, limit):
        if is_prime[number]:
            prime_count += 1
            for multiple in range(number * number, limit, number):
                is_prime[multiple] = False
    return str(prime_count)
