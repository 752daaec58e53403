"""What must hold in every engine. A law knows the backend protocol, and no engine."""
