"""What a graph costs on a target, estimated without the target's compiler."""
