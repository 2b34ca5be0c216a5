"""TVM's node classes, as views of the ops. A view holds nothing that the ops do not."""
