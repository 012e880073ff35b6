"""What jobs run. A process imports one module, and with it only the framework that it times."""
