"""Hashes: a cheap one, and CPython's own, on which the iteration order of a set depends.

CPython's hash of a tuple costs over 100,000 steps, and few programs need it. So a run starts with
the cheap hash. If it then observes the order of a set that this has affected, it restarts from the
beginning with exact hashes, which are cached in the dictionary in the register EXACT_HASHES.
"""

HASH_MODULUS = 18446744073709551616  # 2 ** 64
INTEGER_HASH_MODULUS = 2305843009213693951  # 2 ** 61 - 1
NONE_HASH = 0xFCA86420

# The constants of CPython's hash of a tuple, which is derived from xxHash.
XXHASH_PRIME_1 = 11400714785074694791
XXHASH_PRIME_2 = 14029467366897019727
XXHASH_PRIME_5 = 2870177450012600261
XXHASH_LENGTH_MASK = 2870177450013471926


def compute_hash(key):
    """Return a small integer, or raise TypeError. For a small integer it is CPython's hash."""
    if is_small(key):
        return -2 if key == -1 else key
    if is_character(key) or is_bool(key) or key is None:
        return as_natural(key)
    if is_string(key) or is_tuple(key):
        key_hash = 0
        for item in key:
            item_hash = as_natural(item if is_character(item) else compute_hash(item))
            key_hash = (5 * key_hash + (item_hash & 65535)) & 1048575
        return key_hash
    if is_big(key):
        return peek(key, 2) + read()
    if is_set(key):
        return compute_frozenset_hash(key)
    if is_list(key) or is_dict(key) or is_deque(key):
        raise TypeError
    unsupported("hashing a value of this type")


def compute_frozenset_hash(members):
    if not is_frozenset(members):
        raise TypeError
    total = 0
    for member in collect_members(members):
        member_hash = as_natural(compute_hash(member)) & 1023
        total = (total + (member_hash + 1) * (member_hash + 3)) & 1048575
    return total


def contains_string(member):
    if is_tuple(member) or is_set(member):
        return any(contains_string(item) for item in ignore_order(member))
    return is_str(member)


def needs_exact_hash(member):
    """Return whether `compute_hash` differs from a hash that CPython does not randomize."""
    return not (is_small(member) or is_bool(member) or contains_string(member))


def uses_exact_hash(member):
    return is_dict(get_register(EXACT_HASHES)) and needs_exact_hash(member)


def compute_member_hash(member):
    """Return the hash of a member of a set, which for an exact one is its lowest 24 bits."""
    if is_small(member) or not uses_exact_hash(member):
        return compute_hash(member)
    exact_hash = get_exact_hash(member)
    return peek(exact_hash, 2) + LIMB_BASE * read() if is_big(exact_hash) else exact_hash


def get_exact_hash(member):
    """Return `hash(member) % 2 ** 64`."""
    cache = get_register(EXACT_HASHES)
    exact_hash = dict_get(cache, member)
    if exact_hash is None:
        start_address = get_register(FREE_ADDRESS)
        exact_hash = release_temporaries(compute_exact_hash(member), start_address)
        store_entry(cache, duplicate_key(member), exact_hash)
    return exact_hash


def compute_exact_hash(member):
    if member is None:
        return NONE_HASH
    if is_int(member):
        magnitude = abs(member) % INTEGER_HASH_MODULUS
        return HASH_MODULUS - max(magnitude, 2) if magnitude and member < 0 else magnitude
    if is_set(member):
        return compute_exact_frozenset_hash(member)
    state = XXHASH_PRIME_5
    for item in member:
        state = truncate_hash(state + compute_exact_hash(item) * XXHASH_PRIME_2)
        shifted = widen_integer(state * 8)
        high_bits = load_integer(as_natural(shifted) + 5, max(peek(shifted) - 3, 0), False)
        rotated = truncate_hash(state * 128 * 8388608 * 2 + high_bits)  # left by 31 bits
        state = truncate_hash(rotated * XXHASH_PRIME_1)
    return truncate_hash(state + (peek(member) ^ XXHASH_LENGTH_MASK))


def compute_exact_frozenset_hash(members):
    """Apply the steps of CPython's `frozenset_hash`, whose constants have no names."""
    state = truncate_hash((peek(members) + 1) * 1927868237)
    for member in collect_members(members):
        member_hash = compute_exact_hash(member)
        state ^= truncate_hash((member_hash ^ 89869747 ^ member_hash * 65536) * 3644798167)
    state ^= (state >> 11) ^ (state >> 25)
    state = truncate_hash(state * 69069 + 907133923)
    return 590923713 if state == HASH_MODULUS - 1 else state


def truncate_hash(number):
    """Return `number % 2 ** 64` for a natural number, without a long division."""
    if is_small(number) or peek(number) < 6:
        return number
    read()
    read_words(5)
    push(read() & 15)
    return pop_integer(6, False)


def request_exact_hashes():
    """Make the next unsupported operation restart the run, unless that has been ruled out."""
    if is_natural(get_register(RESTART)):
        set_register(RESTART, True)
        set_register(EXACT_HASHES, create_dict())
