"""`str.maketrans` and `str.translate`."""


def create_translation_table(source, target=MISSING, deleted=""):
    """Return `str.maketrans(source, target, deleted)`."""
    if target is MISSING:
        if not is_plain_dict(source):
            raise TypeError
        return {convert_table_key(key): source[key] for key in source}
    require_string(deleted)
    if len(require_string(source)) != len(require_string(target)):
        raise ValueError
    table = {ord(old): ord(new) for old, new in zip(source, target)}
    for character in deleted:
        store_entry(table, ord(character), None)
    return table


def convert_table_key(key):
    if is_string(key):
        raise ValueError
    return key if is_int(key) else ord(key)


def str_maketrans(text, source, target=MISSING, deleted=""):
    return create_translation_table(source, target, deleted)


def str_translate(text, table):
    if not is_plain_dict(table):
        unsupported("calling `translate` with a table that is not a plain dictionary")
    length = 0
    for character in text:
        replacement = dict_get(table, as_natural(character), character)
        if replacement is not None:
            replacement = chr(replacement) if is_int(replacement) else require_string(replacement)
            length = push_items(replacement) + length
    return pop_string(length)
