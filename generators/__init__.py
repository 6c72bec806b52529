"""What a kernel is: its IR, the op catalogue, strategies, inputs, printing and reading."""
