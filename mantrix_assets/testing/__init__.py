"""Helps to test a connector: a scratch project, and the contract that every database connector keeps."""

import pytest

pytest.register_assert_rewrite("mantrix_assets.testing.contract")
