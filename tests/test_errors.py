from erstwhile import ErstwhileError, UnavailableError
from erstwhile.errors import error_of


def test_a_programs_own_error_does_not_replace_erstwhiles():
    class OwnError(ErstwhileError):
        pass

    assert type(error_of(OwnError("down").reply())) is UnavailableError
