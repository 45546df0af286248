import pytest


@pytest.fixture(params=["full", "refused"])
def unwritable(request, tmp_path):
    """Gives a path with that name that cannot be written. Permissions would not stop root."""

    def path(name):
        if request.param == "full":
            (tmp_path / name).symlink_to("/dev/full")
        else:
            (tmp_path / name).mkdir()
        return tmp_path / name

    return path
