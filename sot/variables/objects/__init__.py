"""Python's object model: functions, instances, exceptions, generators, attributes and operators."""
