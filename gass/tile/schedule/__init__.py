"""Software pipelining and warp specialisation, solved as one problem."""
