"""The only code that imports MXNet. It runs under any build's Python, from 3.7, with numpy and nothing more."""
