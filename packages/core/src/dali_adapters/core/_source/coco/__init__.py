"""Images with boxes and masks, from annotations in COCO's format."""
