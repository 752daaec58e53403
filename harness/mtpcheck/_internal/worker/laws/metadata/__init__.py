"""The `metadata` law: building one group's attention metadata changes nobody else's."""
