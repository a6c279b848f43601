"""The runtime library: memory, exceptions, input and output.

The files of this directory are compiled with each program, and never run under CPython. They share
one namespace (see ../library.py), and reach the primitives through ../lowering/intrinsics.py.

Memory is allocated upwards, and unused words read as MISSING. There is no garbage collector.
To build a sequence, a function pushes its items on the stack and pops them into the heap at once,
which needs one seek and leaves no garbage.

    exception   [class, line or 0, tuple of arguments or MISSING, whether str() applies repr()]
"""


def allocate(word_count):
    """Return the address of `word_count` unwritten words."""
    address = get_register(FREE_ADDRESS)
    end = address + word_count
    if is_big(end):
        unsupported("using more than 16 million words of memory")
    set_register(FREE_ADDRESS, end)
    return address


def release_memory(address):
    """Free everything that was allocated from `address` on."""
    word_count = get_register(FREE_ADDRESS) - address
    set_register(FREE_ADDRESS, address)
    for _ in range(word_count):
        push(MISSING)
    pop_words(address, word_count)


def pop_words(address, word_count):
    """Pop `word_count` words into the heap, so that the deepest is at `address`. Return that."""
    seek(address, word_count)
    write_words(word_count)
    return address


def pop_record(word_count):
    """Pop `word_count` words into new memory, and return its address."""
    address = allocate(word_count)
    seek(address, word_count)
    write_words(word_count)
    return address


def drop_words(word_count):
    while word_count:
        pop()
        word_count -= 1


def move_words(source, destination, word_count):
    """Copy `word_count` heap words. The two ranges may overlap."""
    seek(source)
    read_words(word_count)
    seek(destination, word_count)
    write_words(word_count)


# Exceptions


def create_exception(exception_class, arguments, shows_repr):
    push(exception_class)
    push(0)
    push(arguments)
    push(shows_repr)
    return as_exception(pop_record(4))


def raise_exception(exception):
    if not is_exception(exception):
        raise TypeError
    set_register(EXCEPTION, exception)
    unwind()


def raise_class(exception_class):
    """Raise an exception for which the library does not reproduce CPython's message."""
    raise_exception(create_exception(exception_class, MISSING, False))


def raise_unbound_local():
    raise UnboundLocalError


def raise_recursion_error():
    raise RecursionError


def raise_operand_error(first, second):
    """Raise TypeError, unless CPython may define the operation for these operands."""
    check_collection_operands(first, second)
    if is_view(first) or is_view(second) or is_code(first) or is_code(second):
        unsupported("this operation on a dictionary view, function or type")
    raise TypeError


def record_line(line):
    """Store `line` in the exception that is being raised, unless it already has one."""
    exception = get_register(EXCEPTION)
    if not peek(exception, 1):
        poke(line, exception, 1)


def replace_exception_class(exception_class):
    exception = get_register(EXCEPTION)
    poke(exception_class, exception)
    poke(MISSING, exception, 2)


def has_class_between(exception, first_code, last_code):
    code = as_natural(peek(exception))
    return code >= first_code and code <= last_code


def get_exception_arguments(exception):
    """Return `exception.args`."""
    if not is_exception(exception):
        raise AttributeError
    arguments = peek(exception, 2)
    if arguments is MISSING:
        unsupported("reading the message of this exception")
    return arguments


def push_exception_text(exception):
    """Push the characters of `str(exception)`, and return their count."""
    arguments = get_exception_arguments(exception)
    shows_repr = read()
    if len(arguments) != 1:
        return push_repr(arguments) if arguments else 0
    return push_repr(arguments[0]) if shows_repr else push_str(arguments[0])


# Input and output


def seek_new_text():
    """Move to where the characters of a new string go. `finish_text` completes it."""
    seek(get_register(FREE_ADDRESS), 1)


def finish_text():
    """Return the string whose characters end at the heap's current address."""
    address = get_register(FREE_ADDRESS)
    length = as_natural(get_cursor()) - address - 1
    if length == 1:
        character = peek(address, 1)
        allocate(2)
        return character
    allocate(length + 2)
    poke(MISSING, address + 1, length)
    poke(length, address)
    return as_string(address)


def read_text():
    seek_new_text()
    read_input()
    return finish_text()


def send_query(query):
    """Write `query` to the oracle tape, and move to where the answer goes."""
    if not is_str(query):
        raise TypeError
    set_register(RESTART, False)  # the query must not be sent twice
    seek(get_items_address(query))
    write_query()
    seek_new_text()


def seek_result(result):
    """Move to the text that the machine outputs when `main` returns `result`."""
    if is_bool(result):
        result = ""
    elif not is_str(result):
        if result is None:
            unsupported("returning None from `main` (hint: end each path with `return` and a str)")
        if is_int(result):
            unsupported("returning an int from `main` (hint: write `return str(...)`)")
        unsupported("a result of `main` other than a str or bool (hint: write `return str(...)`)")
    seek(get_items_address(result))


def seek_exception_report():
    """Move to a text with the line and message of an uncaught exception, and return its class."""
    seek(get_register(EXCEPTION))
    exception_class = read()
    line = read()
    arguments = read()
    push_literal("line ")
    length = push_natural_digits(line, 1) + 5
    if arguments is not MISSING and peek(arguments) == 1:
        message = read()
        if is_str(message):
            push_literal(": ")
            length = push_items(message) + length + 2
    seek(pop_string(length), 1)
    return exception_class
