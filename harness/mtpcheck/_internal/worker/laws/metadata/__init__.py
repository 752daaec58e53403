"""The `metadata` law: building one group's attention metadata must not change any other's.

Start with `law`. `write_tracer` finds the line that wrote to shared metadata, and `constructors`
checks that an attention layer keeps the members that its constructor registered.
"""
